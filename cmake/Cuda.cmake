# Sets GEMLET_HAS_CUDA, or else GEMLET_NO_CUDA_REASON. Nothing that is found out about the machine goes into the cache,
# so each run of CMake looks again.
include(${CMAKE_CURRENT_LIST_DIR}/CudaSurvey.cmake)

set(GEMLET_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if there is a GPU and nvcc works")
string(TOUPPER "${GEMLET_CUDA}" cuda_mode)
set(GEMLET_HAS_CUDA OFF)
if(NOT GEMLET_CUDA)
  set(GEMLET_NO_CUDA_REASON "it was built with GEMLET_CUDA=OFF")
  return()
elseif(cuda_mode STREQUAL AUTO AND GEMLET_CUDA_FAILED) # ./gemlet sets this.
  set(GEMLET_NO_CUDA_REASON "nvcc failed on its kernels. To try again, delete the build folder")
  return()
endif()

gemlet_find_cards(cards why_no_cards)
if(cuda_mode STREQUAL AUTO AND NOT cards)
  if(why_no_cards)
    message(STATUS "gemlet: building without CUDA, as ${why_no_cards}")
    set(GEMLET_NO_CUDA_REASON "${why_no_cards}")
  else()
    set(GEMLET_NO_CUDA_REASON "no NVIDIA driver was installed when it was built")
  endif()
  return()
endif()

gemlet_find_nvcc(nvcc GEMLET_NO_CUDA_REASON)
if(NOT nvcc AND cuda_mode STREQUAL AUTO)
  message(STATUS "gemlet: building without CUDA, as ${GEMLET_NO_CUDA_REASON}")
  return()
elseif(NOT nvcc)
  message(FATAL_ERROR "GEMLET_CUDA is on, but ${GEMLET_NO_CUDA_REASON}")
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  gemlet_choose_architectures(CMAKE_CUDA_ARCHITECTURES ${nvcc} ${cards})
endif()

# CMake examines a compiler only once, and would keep the old toolkit's folders.
execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_version)
string(MD5 toolkit "${nvcc} ${nvcc_version}")
if(NOT toolkit STREQUAL "${GEMLET_CUDA_TOOLKIT}" AND NOT CMAKE_CUDA_COMPILER_LOADED)
  file(REMOVE ${CMAKE_PLATFORM_INFO_DIR}/CMakeCUDACompiler.cmake)
  set(GEMLET_CUDA_TOOLKIT ${toolkit} CACHE INTERNAL "A hash of nvcc's path and version")
endif()

set(CMAKE_CUDA_COMPILER ${nvcc})
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake knows this only from 3.25.2 on.
set(GEMLET_HAS_CUDA ON)
