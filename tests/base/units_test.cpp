#include "base/units.h"

#include "base/numbers.h"
#include "support/errors.h"

namespace gemlet {
namespace {

TEST(Units, ReadsSizesAsPeopleWriteThem) {
  for (const char* text : {"2G", "2g", "2GB", "2GiB", "2 GiB", "2.0G", "2048M", "2147483648"}) {
    EXPECT_EQ(parse_bytes(text), 2 * kGiB) << text;
  }
  EXPECT_EQ(parse_bytes("1.75G"), 1792 * kMiB);
  EXPECT_EQ(parse_bytes(".5k"), 512);
}

TEST(Units, RefusesWhatIsNotASize) {
  for (const char* text : {"", "G", "0", "-1G", "2X", "1.2.3G", "1,5G", "2Gx", "99999999T"}) {
    EXPECT_THAT([&] { parse_bytes(text); }, FailsWith(ErrorKind::usage, "not a size")) << text;
  }
}

TEST(Units, WritesSizes) {
  EXPECT_EQ(format_bytes(18), "18 bytes");
  EXPECT_EQ(format_bytes(312 * kMiB), "312 MiB");
  EXPECT_EQ(format_bytes(1792 * kMiB), "1.75 GiB");
}

}  // namespace
}  // namespace gemlet
