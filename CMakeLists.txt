cmake_minimum_required(VERSION 3.22)
project(gemlet VERSION 0.1.0 LANGUAGES C CXX)

option(GEMLET_AVX512 "On x86-64, build the AVX-512 kernels too" ON)
option(GEMLET_TESTS "Build the tests" OFF)
option(GEMLET_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
set(GEMLET_SANITIZE "" CACHE STRING "Sanitizers to build with, as given to -fsanitize=")

include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# Each layer may use those before it, never those after.
foreach(layer base backend checkpoint checkpoint/hub convert trace model media text engine server cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
    add_subdirectory(src/${layer})
  endif()
endforeach()
file(GLOB layers CONFIGURE_DEPENDS src/*/CMakeLists.txt)
include(cmake/Install.cmake)

if(GEMLET_TESTS OR GEMLET_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()
