find_package(nlohmann_json REQUIRED)

gemlet_layer(text
  SOURCES chat_renderer.cpp markers.cpp merge_table.cpp merger.cpp piece_table.cpp prompt_writer.cpp reply_parser.cpp
          schema.cpp stop_matcher.cpp text_stream.cpp tokenizer.cpp tool_syntax.cpp utf8.cpp
  PUBLIC gemlet_base
  PRIVATE nlohmann_json::nlohmann_json)
