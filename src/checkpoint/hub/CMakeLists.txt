find_package(CURL REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(nlohmann_json REQUIRED)

gemlet_layer(hub
  PUBLIC gemlet_base
  PRIVATE gemlet_checkpoint nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# libcurl and libcrypto are opened when a download starts. Linked, they would cost every run 5 ms and 6 MiB.
target_include_directories(gemlet_hub SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${OPENSSL_INCLUDE_DIR})
if(APPLE)
  target_compile_definitions(gemlet_hub
    PRIVATE GEMLET_LIBCURL="libcurl.4.dylib" GEMLET_LIBCRYPTO="${OPENSSL_CRYPTO_LIBRARY}")
else()
  string(REGEX MATCH "^[0-9]+" openssl_major ${OPENSSL_VERSION})
  target_compile_definitions(gemlet_hub
    PRIVATE GEMLET_LIBCURL="libcurl.so.4" GEMLET_LIBCRYPTO="libcrypto.so.${openssl_major}")
endif()
