find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)

gemlet_layer(checkpoint
  FOLDERS quantizers
  PUBLIC gemlet_base gemlet_encoding
  PRIVATE nlohmann_json::nlohmann_json simdjson::simdjson)
