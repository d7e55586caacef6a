gemlet_test(text SOURCES chat_renderer_test.cpp properties_test.cpp reply_test.cpp tokenizer_test.cpp LIBRARIES gemlet_text)
gemlet_fuzzer(text SOURCES text_fuzzer.cpp LIBRARIES gemlet_text)

if(GEMLET_TESTS)
  find_package(nlohmann_json REQUIRED)
  add_executable(text_probe text_probe.cpp)
  target_link_libraries(text_probe PRIVATE gemlet_text gemlet_checkpoint nlohmann_json::nlohmann_json)
endif()
