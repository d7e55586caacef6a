# The runtime is static and opens the driver itself, so the program also starts on a machine without one.
gemlet_layer(cuda
  FOLDERS kernels
  PRIVATE gemlet_backend gemlet_os gemlet_base ${CMAKE_DL_LIBS})

target_include_directories(gemlet_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
set(kernel_flags --expt-relaxed-constexpr --fmad=false)
target_compile_options(gemlet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${kernel_flags}>")

# Only sm_90 has warpgroup instructions, under a name of their own that CMake does not know.
if("${CMAKE_CUDA_ARCHITECTURES}" MATCHES "(^|;)(90a?|90a?-real|all|all-major|native)(;|$)")
  add_library(gemlet_hopper OBJECT hopper/warpgroup_attention.cu hopper/warpgroup_product.cu)
  set_target_properties(gemlet_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(gemlet_hopper PRIVATE ${kernel_flags} -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(gemlet_hopper PRIVATE gemlet_base)
  target_sources(gemlet_cuda PRIVATE $<TARGET_OBJECTS:gemlet_hopper>)
else()
  target_sources(gemlet_cuda PRIVATE hopper/no_warpgroups.cpp)
endif()

target_link_libraries(gemlet_backend PRIVATE gemlet_cuda)
set_source_files_properties(../select_backend.cpp TARGET_DIRECTORY gemlet_backend
  PROPERTIES COMPILE_DEFINITIONS GEMLET_CUDA)
