find_package(Boost 1.74 REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

gemlet_layer(server
  FOLDERS dialects
  PUBLIC gemlet_os gemlet_encoding gemlet_base
  PRIVATE gemlet_api Boost::headers nlohmann_json::nlohmann_json Threads::Threads ZLIB::ZLIB)

# Beside the model this layer's work is slight, and it builds in half the time.
target_compile_options(gemlet_server PRIVATE -O1)

include(page.cmake)

# GCC takes a source that is compiled with others for a header, and warns of its anonymous types.
target_compile_options(gemlet_server PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# GCC 13 and later suspect the text of a temporary Field, but that belongs to the request.
target_compile_options(gemlet_server PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-reference>)
