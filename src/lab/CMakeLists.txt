find_package(nlohmann_json REQUIRED)

add_subdirectory(convert)
add_subdirectory(trace)
gemlet_layer(lab
  PUBLIC gemlet_convert gemlet_trace gemlet_engine gemlet_checkpoint gemlet_backend gemlet_os gemlet_base
  PRIVATE nlohmann_json::nlohmann_json)
