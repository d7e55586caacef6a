cmake_minimum_required(VERSION 3.25)
project(gemlet VERSION 0.1.0 LANGUAGES C CXX)

option(GEMLET_PROGRAM "Build the gemlet command, and not only the library" ${PROJECT_IS_TOP_LEVEL})
option(GEMLET_PYTHON "Build the Python package (needs nanobind)" OFF)
option(GEMLET_AVX512 "On x86-64, build the AVX-VNNI and AVX-512 kernels too" ON)
option(GEMLET_TESTS "Build the tests" OFF)
option(GEMLET_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
set(GEMLET_SANITIZE "" CACHE STRING "Sanitizers to build with, as given to -fsanitize=")

include(cmake/Dependencies.cmake)
include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)
include(cmake/Vulkan.cmake)
include(cmake/Targets.cmake)

# Each layer may use those before it, never those after. cmake/Layers.cmake holds them to it.
foreach(layer base base/encoding os backend checkpoint hub model media text engine)
  add_subdirectory(src/${layer})
endforeach()
include(cmake/Library.cmake)

if(GEMLET_PROGRAM OR GEMLET_PYTHON) # The package holds the command and the server.
  foreach(layer lab server cli)
    add_subdirectory(src/${layer})
  endforeach()
endif()
if(GEMLET_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)

if(GEMLET_TESTS OR GEMLET_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()
