find_package(nlohmann_json REQUIRED)

gemlet_layer(convert
  PUBLIC gemlet_checkpoint gemlet_os gemlet_encoding gemlet_base
  PRIVATE nlohmann_json::nlohmann_json)
