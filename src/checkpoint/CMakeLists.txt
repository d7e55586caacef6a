find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)

gemlet_layer(checkpoint
  FOLDERS gguf quantizers safetensors towers
  PUBLIC gemlet_os gemlet_encoding gemlet_base
  PRIVATE nlohmann_json::nlohmann_json simdjson::simdjson)
