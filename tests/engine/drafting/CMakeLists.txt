gemlet_test(drafting SOURCES depth_controller_test.cpp lookup_test.cpp LIBRARIES gemlet_engine)

if(GEMLET_TESTS)
  add_executable(drafting_probe probe.cpp)
  target_compile_options(drafting_probe PRIVATE -O0)
  target_include_directories(drafting_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(drafting_probe PRIVATE gemlet_engine)
endif()
