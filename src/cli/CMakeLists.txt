find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp batch/*.cpp chat/*.cpp commands/*.cpp)
add_executable(gemlet ${sources})
target_include_directories(gemlet SYSTEM PRIVATE ${EDIT_INCLUDE_DIR} ${CSV_INCLUDE_DIR})
gemlet_link_layers(gemlet PRIVATE
  gemlet_server gemlet_lab gemlet_api gemlet_os gemlet_encoding gemlet_base
  CLI11::CLI11 nlohmann_json::nlohmann_json ${EDIT_LIBRARY} ${CSV_LIBRARY})
target_compile_definitions(gemlet PRIVATE GEMLET_VERSION="${PROJECT_VERSION}")
# toml++ would check FLT_RADIX, which libc++'s <cfloat> lacks once Darwin's <math.h> has been included.
target_compile_definitions(gemlet PRIVATE TOML_DISABLE_ENVIRONMENT_CHECKS)
set_target_properties(gemlet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(gemlet PRIVATE -O1) # Nothing here is hot, and it builds in half the time.

# `gemlet completion` prints these scripts, and an installation has them where each shell looks.
function(gemlet_completion shell folder name)
  set(file ${CMAKE_CURRENT_SOURCE_DIR}/completions/gemlet.${shell})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} script)
  set(COMPLETION_SCRIPTS "${COMPLETION_SCRIPTS}    {\"${shell}\", R\"script(${script})script\"},\n" PARENT_SCOPE)
  install(FILES ${file} DESTINATION share/${folder} RENAME ${name} COMPONENT completions)
endfunction()
gemlet_completion(bash bash-completion/completions gemlet)
gemlet_completion(zsh zsh/vendor-completions _gemlet)
gemlet_completion(fish fish/vendor_completions.d gemlet.fish)
configure_file(completions/scripts.h.in completion_scripts.h @ONLY)
target_include_directories(gemlet PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
