find_package(nlohmann_json REQUIRED)

gemlet_layer(text
  FOLDERS grammar
  PUBLIC gemlet_base
  PRIVATE nlohmann_json::nlohmann_json)
