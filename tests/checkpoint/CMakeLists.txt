find_package(nlohmann_json REQUIRED)

add_library(checkpoint_samples STATIC drafts.cpp samples.cpp tower_samples.cpp)
target_include_directories(checkpoint_samples PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(checkpoint_samples PUBLIC gemlet_checkpoint nlohmann_json::nlohmann_json)
if(NOT GEMLET_SANITIZE)
  # The tests take far longer to optimise than to run.
  target_compile_options(checkpoint_samples INTERFACE -O0)
endif()

gemlet_test(checkpoint
  SOURCES folder_test.cpp gguf_test.cpp properties_test.cpp towers_test.cpp vocabulary_test.cpp
  LIBRARIES checkpoint_samples)

if(GEMLET_TESTS)
  add_executable(checkpoint_probe probe.cpp)
  target_link_libraries(checkpoint_probe PRIVATE gemlet_checkpoint nlohmann_json::nlohmann_json)
endif()

if(GEMLET_FUZZ)
  set(names gguf safetensors config_json tokenizer_json expert_file mmproj tower_file adapter)
  set(files model.gguf model.safetensors config.json tokenizer.json bin/layer_01.bin mmproj.gguf vision.safetensors
    adapter_model.safetensors)
  add_library(file_fuzzing OBJECT fuzzer.cpp)
  target_link_libraries(file_fuzzing PUBLIC checkpoint_samples)
  foreach(name file IN ZIP_LISTS names files)
    file(CONFIGURE OUTPUT ${name}.cpp CONTENT "extern const char* const kFuzzedFile = \"${file}\";\n")
    gemlet_fuzzer(${name} SOURCES ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp LIBRARIES file_fuzzing)
  endforeach()
endif()
