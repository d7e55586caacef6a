# One suite for every back end. cmake/neon also builds it for Arm, where there is no RapidCheck.
gemlet_test(backend OPTIMIZED
  SOURCES attention_test.cpp backends.cpp cuda_test.cpp experts_test.cpp low_rank_test.cpp products_test.cpp
    rows_test.cpp tower_ops_test.cpp trials_test.cpp
  LIBRARIES gemlet_backend)
gemlet_test(key_splits SOURCES key_splits_test.cpp LIBRARIES gemlet_backend)
gemlet_test(slot_pages SOURCES slot_pages_test.cpp LIBRARIES gemlet_backend)

# Most machines lack VNNI or AVX-512, so those kernels are also built on SIMDe's emulation of the intrinsics.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(TARGET backend_test AND TARGET gemlet_kernels_avx512 AND SIMDE_INCLUDE_DIR AND NOT GEMLET_SANITIZE)
  set(emulation -mavx2 -mfma -mf16c -O1 -DGEMLET_EMULATED)
  gemlet_kernels(emulated_avx_vnni avx-vnni 256 ${emulation} -DGEMLET_DOT_INSTRUCTION)
  gemlet_kernels(emulated_avx512 avx512 512 ${emulation})
  gemlet_kernels(emulated_avx512_vnni avx512-vnni 512 ${emulation} -DGEMLET_DOT_INSTRUCTION)
  target_link_libraries(backend_test PRIVATE
    gemlet_kernels_emulated_avx_vnni gemlet_kernels_emulated_avx512 gemlet_kernels_emulated_avx512_vnni)
  set_property(SOURCE backends.cpp APPEND PROPERTY COMPILE_DEFINITIONS GEMLET_EMULATED_AVX512)
endif()

# The ops on Vulkan are tests of their own, which ctest can run beside the rest.
if(TARGET backend_test AND GEMLET_HAS_VULKAN)
  set_property(SOURCE backends.cpp APPEND PROPERTY COMPILE_DEFINITIONS GEMLET_VULKAN)
  set_property(TEST backend APPEND PROPERTY ENVIRONMENT "GTEST_FILTER=-*/vulkan*")
  add_test(NAME vulkan COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/vulkan/run_ops.sh $<TARGET_FILE:backend_test>
    */vulkan:On/Products.*/vulkan_dots:On/Trials.*/vulkan_dots)
  set_tests_properties(vulkan PROPERTIES COST 100)
endif()
