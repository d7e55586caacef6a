gemlet_test(media SOURCES media_test.cpp LIBRARIES gemlet_media)

if(GEMLET_TESTS)
  add_executable(media_probe media_probe.cpp)
  target_link_libraries(media_probe PRIVATE gemlet_media)
endif()
