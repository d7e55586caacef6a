find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

gemlet_layer(engine
  FOLDERS drafting
  PUBLIC gemlet_model gemlet_text $<TARGET_NAME_IF_EXISTS:gemlet_media>
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
