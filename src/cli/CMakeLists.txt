find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp)
add_executable(gemlet ${sources})
target_include_directories(gemlet SYSTEM PRIVATE ${EDIT_INCLUDE_DIR})
gemlet_link_layers(gemlet PRIVATE
  gemlet_server gemlet_lab gemlet_api gemlet_os gemlet_encoding gemlet_base
  CLI11::CLI11 nlohmann_json::nlohmann_json ${EDIT_LIBRARY})
target_compile_definitions(gemlet PRIVATE GEMLET_VERSION="${PROJECT_VERSION}")
set_target_properties(gemlet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(gemlet PRIVATE -O1) # Nothing here is hot, and it builds in half the time.
