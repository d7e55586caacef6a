find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)

gemlet_layer(checkpoint
  PUBLIC gemlet_base
  PRIVATE nlohmann_json::nlohmann_json simdjson::simdjson)
