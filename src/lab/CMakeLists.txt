find_package(nlohmann_json REQUIRED)

add_subdirectory(convert)
add_subdirectory(trace)
gemlet_layer(lab PUBLIC gemlet_engine gemlet_convert gemlet_trace PRIVATE nlohmann_json::nlohmann_json)
