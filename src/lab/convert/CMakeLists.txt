find_package(nlohmann_json REQUIRED)

gemlet_layer(convert
  PUBLIC gemlet_checkpoint
  PRIVATE nlohmann_json::nlohmann_json)
