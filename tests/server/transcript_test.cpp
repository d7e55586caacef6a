// The formats of a transcript, for texts and times that no test model gives.
#include "server/transcript.h"

#include <gmock/gmock.h>

namespace gemlet::server {
namespace {

std::string transcript_in(const std::string& format) {
  Transcript transcript(Transcription{.format = format});
  transcript.add({0, 20, 0, {.text = "a <b>\n\n1 --> 2 & c"}});
  transcript.add({20, 86'370.04, 0, {.text = ""}});
  transcript.add({86'370.04, 86'399.9996, 0, {.text = "d"}});
  return transcript.finish();
}

TEST(Transcript, TextNeverEndsOrStartsACue) {
  EXPECT_EQ(transcript_in("srt"),
            "1\n00:00:00,000 --> 00:00:20,000\na <b> 1 -- > 2 & c\n\n2\n23:59:30,040 --> 24:00:00,000\nd\n\n");
  EXPECT_EQ(transcript_in("vtt"),
            "WEBVTT\n\n00:00:00.000 --> 00:00:20.000\na &lt;b&gt; 1 --&gt; 2 &amp; c\n\n"
            "23:59:30.040 --> 24:00:00.000\nd\n\n");
}

TEST(Transcript, JsonJoinsClipsWithOneSpaceAndKeepsMilliseconds) {
  EXPECT_THAT(transcript_in("json"), ::testing::HasSubstr("2 & c d\""));
  EXPECT_THAT(transcript_in("verbose_json"), ::testing::HasSubstr(R"("start":86370.040,)"));
}

}  // namespace
}  // namespace gemlet::server
