if(GEMLET_TESTS)
  add_executable(towers_probe probe.cpp)
  target_link_libraries(towers_probe PRIVATE gemlet_model)
endif()
