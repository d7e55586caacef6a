find_package(CURL REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(nlohmann_json REQUIRED)

gemlet_layer(hub
  PUBLIC gemlet_os gemlet_encoding gemlet_base
  PRIVATE gemlet_checkpoint CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
