// The flags that several commands share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "cli/lora_flag.h"
#include "gemlet/engine.h"

namespace gemlet::cli {

struct Arguments {
  std::string model;
  Options options;
  bool json = false;

  std::optional<std::string> prompt;
  bool wait_for_stdin = false;
  bool no_stdin = false;
  std::optional<std::string> system;
  bool think = false;
  bool raw = false;
  std::optional<std::string> ids;

  std::vector<Media> media;  // Kinds and paths, in the order given.
  int image_tokens = 0;
  int image_height = 0;
  int image_width = 0;

  Request request;  // All but its prompt.
};

void add_model(Flags& flags, Arguments& arguments, const std::string& name = "-m,--model");
void add_json(Flags& flags, Arguments& arguments);
void add_machine(Flags& flags, Options& options, Loras loras = Loras::one);
void add_media(Flags& flags, Arguments& arguments);
void add_instructions(Flags& flags, Arguments& arguments);
void add_chat_format(Flags& flags, Arguments& arguments);  // With the instructions and the media.
void add_prompt(Flags& flags, Arguments& arguments);       // With the chat format.
void add_sampling(Flags& flags, Request& request);

}  // namespace gemlet::cli
