# The runtime is static and opens the driver itself, so the program also starts on a machine without one.
gemlet_layer(cuda
  FOLDERS kernels
  PRIVATE gemlet_backend gemlet_os gemlet_base ${CMAKE_DL_LIBS})

target_include_directories(gemlet_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(gemlet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--fmad=false>")

target_link_libraries(gemlet_backend PRIVATE gemlet_cuda)
set_source_files_properties(../select_backend.cpp TARGET_DIRECTORY gemlet_backend
  PROPERTIES COMPILE_DEFINITIONS GEMLET_CUDA)
