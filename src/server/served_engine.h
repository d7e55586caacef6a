#pragma once

#include "gemlet/engine.h"
#include "server/settings.h"

namespace gemlet::server {

// The engine as the API's routes use it, without a name.
inline Model as_served(const std::shared_ptr<Engine>& engine) {
  return {.context = engine->context(),
          .generate = std::bind_front(&Engine::generate, engine),
          .prompt_ids = std::bind_front(&Engine::prompt_ids, engine),
          .embedding_size = engine->embedding_size(),
          .embed = std::bind_front(&Engine::embed, engine),
          .tokenize = std::bind_front(&Engine::tokenize, engine),
          .detokenize = std::bind_front(&Engine::detokenize, engine),
          .token_bytes = std::bind_front(&Engine::token_bytes, engine),
          .check_files = std::bind_front(&Engine::check_files, engine),
          .memory = engine->memory()};
}

}  // namespace gemlet::server
