find_package(nlohmann_json REQUIRED)

gemlet_test(grammar SOURCES guide_test.cpp guided_engine_test.cpp matcher_test.cpp reply_builder_test.cpp
  LIBRARIES gemlet_engine)
gemlet_fuzzer(grammar SOURCES grammar_fuzzer.cpp LIBRARIES gemlet_text nlohmann_json::nlohmann_json)

if(GEMLET_TESTS)
  add_executable(grammar_probe grammar_probe.cpp)
  target_compile_options(grammar_probe PRIVATE -O1)
  target_include_directories(grammar_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(grammar_probe PRIVATE gemlet_text gemlet_checkpoint nlohmann_json::nlohmann_json)
endif()
