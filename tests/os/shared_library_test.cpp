#include "os/shared_library.h"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

namespace gemlet {
namespace {

bool is_mapped(const char* name) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find(name) != std::string::npos;
}

TEST(SharedLibrary, IsFoundWithoutBeingLoaded) {
  constexpr const char* kUnused = "libBrokenLocale.so.1";  // It comes with glibc.
  EXPECT_FALSE(is_library_installed("libnothing.so.1"));
  EXPECT_TRUE(is_library_installed(kUnused));
  EXPECT_FALSE(is_mapped(kUnused));
  const SharedLibrary library(kUnused);
  EXPECT_TRUE(is_mapped(kUnused));
  EXPECT_TRUE(is_library_installed(kUnused));
}

}  // namespace
}  // namespace gemlet
