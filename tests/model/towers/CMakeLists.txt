if(GEMLET_TESTS)
  add_executable(towers_probe probe.cpp)
  target_include_directories(towers_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(towers_probe PRIVATE gemlet_model)
endif()

gemlet_test(encoder SOURCES encoder_test.cpp LIBRARIES gemlet_model checkpoint_samples)
