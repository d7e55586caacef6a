find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

gemlet_layer(text
  FOLDERS grammar grammar/patterns
  PUBLIC gemlet_checkpoint gemlet_encoding gemlet_base
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
