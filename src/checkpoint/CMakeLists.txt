find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)

gemlet_layer(checkpoint
  SOURCES checkpoint.cpp config_json.cpp config_rules.cpp expert_file.cpp folder_model.cpp gguf_file.cpp gguf_model.cpp
          mlx_affine.cpp model_file.cpp model_paths.cpp model_tensors.cpp raw_tensor.cpp safetensors.cpp settings.cpp
          tokenizer_json.cpp vocabulary.cpp
  PUBLIC gemlet_base
  PRIVATE nlohmann_json::nlohmann_json simdjson::simdjson)
