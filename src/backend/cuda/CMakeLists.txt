# The runtime is static and opens the driver itself, so the program also starts on a machine without one.
gemlet_layer(cuda
  SOURCES attention.cpp blas.cpp card.cpp cuda_backend.cpp expert_mixer.cpp host_slots.cpp long_products.cpp memory.cpp
          queue.cpp row_ops.cpp short_products.cpp top_k.cpp weights.cpp
          kernels/block_product.cu kernels/choose.cu kernels/prompt_attention.cu kernels/rows.cu
          kernels/step_attention.cu kernels/stored.cu kernels/stream_product.cu kernels/unpack.cu
  PRIVATE gemlet_backend CUDA::cudart_static ${CMAKE_DL_LIBS})

target_compile_options(gemlet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--fmad=false>")

target_link_libraries(gemlet_backend PRIVATE gemlet_cuda)
set_source_files_properties(../select_backend.cpp TARGET_DIRECTORY gemlet_backend
  PROPERTIES COMPILE_DEFINITIONS GEMLET_CUDA)
