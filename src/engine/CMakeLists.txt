find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

gemlet_layer(engine
  FOLDERS cache drafting embedding memory outside probing prompt sampling
  PUBLIC gemlet_model gemlet_text gemlet_media gemlet_checkpoint gemlet_backend gemlet_os gemlet_encoding gemlet_base
  PRIVATE gemlet_hub nlohmann_json::nlohmann_json ZLIB::ZLIB)

# GCC takes a source that is compiled with others for a header, and warns of its anonymous types.
target_compile_options(gemlet_engine PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
