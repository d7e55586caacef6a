# The layout, as rules of the build. A layer is a folder of src/, and may be made of several libraries.

# gemlet_check_includes(TARGET FOLDER [layers]) has the build of TARGET fail if a source in FOLDER or below it includes
# a layer that is not named. The check runs again only when one of those sources changes.
function(gemlet_check_includes target folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.cpp ${folder}/*.cu ${folder}/*.cuh)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${folder})
  string(MAKE_C_IDENTIFIER gemlet_includes_of_${name} check)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${check}.passed)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CheckIncludes.cmake)
  list(JOIN ARGN "," layers)
  add_custom_command(OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFOLDER=${name} -DLAYERS=${layers} -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
    DEPENDS ${sources} ${script}
    COMMENT "Checking the includes of ${name}"
    VERBATIM)
  # As a source of TARGET, the check would wait for the layers below to be built, and hold up the compiler meanwhile.
  add_custom_target(${check} DEPENDS ${stamp})
  add_dependencies(${target} ${check})
endfunction()

# gemlet_link_layers(TARGET [PUBLIC libraries] [PRIVATE libraries]) links them, and lets the current folder include its
# own layer and those that it names here. What they link in turn does not count. A layer must exist before another names
# it, so the order in the top CMakeLists.txt is the order of the layers.
function(gemlet_link_layers target)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  target_link_libraries(${target} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})

  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(layers "")
  if(folder MATCHES "^src/([^/]+)")
    set(layers ${CMAKE_MATCH_1})
    set_property(TARGET ${target} PROPERTY GEMLET_LAYER ${layers})
  endif()
  foreach(library ${ARG_PUBLIC} ${ARG_PRIVATE})
    if(NOT library MATCHES "^gemlet_")
      continue()
    elseif(NOT TARGET ${library})
      message(FATAL_ERROR "${folder} links ${library}, which is not a layer below it")
    endif()
    get_property(layer TARGET ${library} PROPERTY GEMLET_LAYER)
    list(APPEND layers ${layer})
  endforeach()
  list(REMOVE_DUPLICATES layers)
  gemlet_check_includes(${target} ${CMAKE_CURRENT_SOURCE_DIR} ${layers})
endfunction()
