cmake_minimum_required(VERSION 3.25)
project(ask LANGUAGES CXX)

# An installed gemlet is used if there is one. Otherwise it is fetched from -DGEMLET_REPOSITORY=URL, and built.
find_package(gemlet QUIET)
if(NOT gemlet_FOUND)
  include(FetchContent)
  FetchContent_Declare(gemlet GIT_REPOSITORY ${GEMLET_REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(gemlet)
endif()

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE gemlet::gemlet)
