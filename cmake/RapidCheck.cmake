# The target `rapidcheck`, for the tests. Homebrew has no such formula, so where the system lacks it, it is fetched and
# built. Without a network, set FETCHCONTENT_SOURCE_DIR_RAPIDCHECK to a copy.
find_package(rapidcheck QUIET)
if(rapidcheck_FOUND)
  return()
endif()

include(FetchContent)
FetchContent_Declare(rapidcheck
  GIT_REPOSITORY https://github.com/emil-e/rapidcheck.git
  GIT_TAG ff6af6fc683159deb51c543b065eba14dfcf329b
  GIT_SUBMODULES ""
  SOURCE_SUBDIR include) # It has no CMakeLists.txt. RapidCheck's own would add its files to what we install.
FetchContent_MakeAvailable(rapidcheck)

file(GLOB_RECURSE rapidcheck_sources ${rapidcheck_SOURCE_DIR}/src/*.cpp)
add_library(rapidcheck STATIC ${rapidcheck_sources})
target_include_directories(rapidcheck SYSTEM PUBLIC
  ${rapidcheck_SOURCE_DIR}/include ${rapidcheck_SOURCE_DIR}/extras/gtest/include)
target_compile_options(rapidcheck PRIVATE -w -O1)
set_target_properties(rapidcheck PROPERTIES UNITY_BUILD OFF)
