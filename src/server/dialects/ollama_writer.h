#pragma once

#include <memory>

#include "server/dialects/writer.h"

namespace gemlet::server {

// /api/chat answers with a `message`, and /api/generate with a `response`.
enum class OllamaRoute { chat, generate };

std::unique_ptr<Writer> make_ollama_writer(OllamaRoute route, std::string model, Toolbox toolbox = {});

// The whole response to a request that only loads or unloads a model.
JsonText empty_ollama_answer(OllamaRoute route, const std::string& model, std::string_view done_reason);

inline int64_t nanoseconds(Clock::duration time) { return std::chrono::nanoseconds(time).count(); }

}  // namespace gemlet::server
