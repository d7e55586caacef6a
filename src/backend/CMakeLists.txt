# Sanitizer builds are not optimised, but here the tests would then take longer than the compiler.
if(GEMLET_SANITIZE)
  add_compile_options(-O1)
endif()

gemlet_layer(backend
  FOLDERS cpu
  PUBLIC gemlet_base)

if(GEMLET_HAS_CUDA)
  add_subdirectory(cuda)
else()
  file(CONFIGURE OUTPUT no_cuda_reason.inc CONTENT "R\"reason(@GEMLET_NO_CUDA_REASON@)reason\"\n" @ONLY)
  set_property(SOURCE select_backend.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
endif()

include(cpu/simd/Kernels.cmake)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  gemlet_kernels(avx2 avx2 256 ${avx2})
  set(instruction_sets avx2)
  if(GEMLET_AVX512)
    gemlet_kernels(avx_vnni avx-vnni 256 ${avx2} -mavxvnni -DGEMLET_DOT_INSTRUCTION)
    gemlet_kernels(avx512 avx512 512 ${avx512})
    gemlet_kernels(avx512_vnni avx512-vnni 512 ${avx512} -mavx512vnni -DGEMLET_DOT_INSTRUCTION)
    list(APPEND instruction_sets avx_vnni avx512 avx512_vnni)
    set_source_files_properties(cpu/instruction_sets.cpp PROPERTIES COMPILE_DEFINITIONS GEMLET_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  gemlet_kernels(neon neon 128)
  gemlet_kernels(neon_dot neon-dot 128 -march=armv8.2-a+dotprod -DGEMLET_DOT_INSTRUCTION)
  gemlet_kernels(neon_i8mm neon-i8mm 128 -march=armv8.2-a+dotprod+i8mm
    -DGEMLET_DOT_INSTRUCTION -DGEMLET_MATRIX_INSTRUCTION)
  set(instruction_sets neon neon_dot neon_i8mm)
endif()
foreach(name ${instruction_sets})
  target_sources(gemlet_backend PRIVATE $<TARGET_OBJECTS:gemlet_kernels_${name}>)
endforeach()
