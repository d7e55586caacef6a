# Sets GEMLET_HAS_VULKAN, or else GEMLET_NO_VULKAN_REASON. The build needs only the headers and a shader compiler.
set(GEMLET_VULKAN AUTO CACHE STRING
  "Build the Vulkan back end: AUTO if it can be built, OFF, ON, or MATRICES to require cooperative matrices too")
string(TOUPPER "${GEMLET_VULKAN}" vulkan_mode)
set(GEMLET_HAS_VULKAN OFF)
if(NOT GEMLET_VULKAN)
  set(GEMLET_NO_VULKAN_REASON "it was built with GEMLET_VULKAN=OFF")
  return()
endif()

find_program(GEMLET_GLSLC glslc HINTS ENV VULKAN_SDK PATH_SUFFIXES bin)
find_path(GEMLET_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
mark_as_advanced(GEMLET_GLSLC GEMLET_VULKAN_HEADERS)
if(GEMLET_VULKAN_HEADERS)
  file(STRINGS ${GEMLET_VULKAN_HEADERS}/vulkan/vulkan_core.h is_recent REGEX "define VK_KHR_portability_enumeration")
endif()
if(GEMLET_GLSLC AND is_recent)
  set(GEMLET_HAS_VULKAN ON)
  # Debian 12's glslc and headers are older than cooperative matrices.
  file(STRINGS ${GEMLET_VULKAN_HEADERS}/vulkan/vulkan_core.h has_matrices REGEX "define VK_KHR_cooperative_matrix ")
  execute_process(COMMAND ${GEMLET_GLSLC} --target-env=vulkan1.2 -o ${PROJECT_BINARY_DIR}/CMakeFiles/matrices.spv
    ${PROJECT_SOURCE_DIR}/src/backend/vulkan/shaders/matrices/tile_attend.comp
    RESULT_VARIABLE matrices_status OUTPUT_QUIET ERROR_QUIET)
  if(has_matrices AND matrices_status EQUAL 0)
    set(GEMLET_HAS_COOPERATIVE_MATRICES ON)
  elseif(vulkan_mode STREQUAL MATRICES)
    message(FATAL_ERROR "${GEMLET_GLSLC} or the headers in ${GEMLET_VULKAN_HEADERS} are too old for cooperative "
      "matrices. scripts/vulkan_sdk fetches newer ones.")
  endif()
  return()
elseif(APPLE)
  set(GEMLET_NO_VULKAN_REASON "it needs Homebrew's shaderc and vulkan-headers")
else()
  set(GEMLET_NO_VULKAN_REASON "it needs glslc and Vulkan's headers from 1.3.208 on (libvulkan-dev)")
endif()
if(NOT vulkan_mode STREQUAL AUTO)
  message(FATAL_ERROR "gemlet cannot build its Vulkan back end, as ${GEMLET_NO_VULKAN_REASON}")
endif()
message(STATUS "gemlet: building without Vulkan, as ${GEMLET_NO_VULKAN_REASON}")
