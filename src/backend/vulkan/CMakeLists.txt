# The loader is opened at run time, so the program also starts on a machine without one.
gemlet_layer(vulkan PRIVATE gemlet_backend gemlet_os gemlet_base)
target_compile_definitions(gemlet_vulkan PRIVATE VK_NO_PROTOTYPES GEMLET_VERSION="${PROJECT_VERSION}")
target_include_directories(gemlet_vulkan SYSTEM PRIVATE ${GEMLET_VULKAN_HEADERS})
target_link_libraries(gemlet_backend PRIVATE gemlet_vulkan)

# Each shader becomes a list of words. The driver optimises them, once it knows their specialisation constants.
file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp shaders/dots/*.comp)
file(GLOB_RECURSE shader_headers CONFIGURE_DEPENDS shaders/*.glsl)
if(GEMLET_HAS_COOPERATIVE_MATRICES)
  target_compile_definitions(gemlet_vulkan PRIVATE GEMLET_COOPERATIVE_MATRICES)
  file(GLOB_RECURSE shaders CONFIGURE_DEPENDS shaders/*.comp)
endif()
foreach(shader ${shaders})
  cmake_path(GET shader STEM name)
  add_custom_command(OUTPUT ${name}.words
    COMMAND ${GEMLET_GLSLC} --target-env=vulkan1.2 -Werror -mfmt=num ${shader} -o ${name}.words
    DEPENDS ${shader} ${shader_headers}
    COMMENT "Compiling the shader ${name}"
    VERBATIM)
  list(APPEND word_files ${CMAKE_CURRENT_BINARY_DIR}/${name}.words)
  string(APPEND arrays "const uint32_t ${name}[] = {\n#include \"${name}.words\"\n};\n")
  string(APPEND entries "{\"${name}\", ${name}}, ")
endforeach()
configure_file(shader_code.cpp.in shader_code.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/shader_code.cpp PROPERTIES
  OBJECT_DEPENDS "${word_files}" SKIP_UNITY_BUILD_INCLUSION ON)
target_sources(gemlet_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/shader_code.cpp)
