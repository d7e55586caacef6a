find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)

add_executable(gemlet
  answer.cpp command_line.cpp input.cpp json.cpp line_editor.cpp main.cpp model.cpp progress_bar.cpp signals.cpp
  statistics.cpp terminal.cpp
  commands/bench.cpp commands/chat.cpp commands/inspect.cpp commands/list.cpp commands/pull.cpp commands/rm.cpp
  commands/run.cpp commands/tokenize.cpp commands/trace.cpp)
target_include_directories(gemlet SYSTEM PRIVATE ${EDIT_INCLUDE_DIR})
target_link_libraries(gemlet PRIVATE
  gemlet_engine gemlet_text gemlet_checkpoint gemlet_hub CLI11::CLI11 nlohmann_json::nlohmann_json ${EDIT_LIBRARY})
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS GEMLET_VERSION="${PROJECT_VERSION}")
set_target_properties(gemlet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
