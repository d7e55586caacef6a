# gemlet_kernels(NAMESPACE NAME VECTOR_BITS flags...) compiles the kernels for one instruction set, as the object library
# gemlet_kernels_NAMESPACE.
function(gemlet_kernels namespace name bits)
  set(target gemlet_kernels_${namespace})
  add_library(${target} OBJECT
    ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels.cpp ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tower_kernels.cpp)
  target_link_libraries(${target} PRIVATE gemlet_base)
  target_compile_definitions(${target} PRIVATE
    GEMLET_ISA=${namespace} GEMLET_ISA_NAME="${name}" GEMLET_VECTOR_BITS=${bits})
  target_compile_options(${target} PRIVATE -Wno-psabi ${ARGN})
endfunction()
