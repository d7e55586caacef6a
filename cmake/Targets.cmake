include(${CMAKE_CURRENT_LIST_DIR}/Layers.cmake)

# gemlet_layer(NAME [FOLDERS ...] [PUBLIC libraries] [PRIVATE libraries]) makes the static library gemlet_NAME from the
# sources in the current folder and in those named. They may include only the layers among those libraries.
function(gemlet_layer name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;PUBLIC;PRIVATE" ${ARGN})
  add_library(gemlet_${name} STATIC)
  foreach(folder ${CMAKE_CURRENT_SOURCE_DIR} ${ARG_FOLDERS})
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
    target_sources(gemlet_${name} PRIVATE ${sources})
  endforeach()
  target_include_directories(gemlet_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  gemlet_link_layers(gemlet_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  # These read what users bring. The tests share the build, and a fuzzer's counters in the other layers would slow them.
  if(GEMLET_FUZZ AND name MATCHES "^(base|encoding|os|checkpoint|text|server)$")
    target_compile_options(gemlet_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()

# gemlet_test(NAME [OPTIMIZED] SOURCES ... LIBRARIES ...) makes the GoogleTest program NAME_test. Most tests would take
# far longer to optimise than they take to run.
function(gemlet_test name)
  if(NOT GEMLET_TESTS)
    return()
  endif()
  cmake_parse_arguments(ARG "OPTIMIZED" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_compile_options(${name}_test PRIVATE $<IF:$<BOOL:${ARG_OPTIMIZED}>,-O1,-O0>)
  target_link_libraries(${name}_test PRIVATE ${ARG_LIBRARIES} gemlet_test_support)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

# gemlet_fuzzer(NAME SOURCES ... LIBRARIES ...) makes the libFuzzer program NAME_fuzzer.
function(gemlet_fuzzer name)
  if(NOT GEMLET_FUZZ)
    return()
  endif()
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_fuzzer ${ARG_SOURCES})
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARG_LIBRARIES})
  target_compile_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer-no-link)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()
