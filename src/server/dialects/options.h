// The options that several dialects share. Each of them takes the others' too, where the name is free.
#pragma once

#include "gemlet/limits.h"
#include "server/dialects/dialects.h"

namespace gemlet::server {

// Sampling, stop strings and the length of the answer.
Request read_sampling(const Field& body);

// Fills in what the request has left unset.
void add_default_sampling(Request& request, const RequestDefaults& defaults);

// How many answers each prompt is to get.
int read_samples(const Field& body);

TokenIds read_token_ids(const Field& list);

// Whether and how long to think, in any dialect's words. Anthropic's effort is for answers without thinking too, so it
// only sets how long.
void read_thinking(const Field& body, Chat& chat, Request& request, const RequestDefaults& defaults,
                   const Field& anthropic_effort = {});

// Under `ignore_eos` the engine passes stop strings too, where llama.cpp and vLLM do not. So if there are any, the
// tokens that end a reply are banned instead.
void let_stop_strings_apply(Request& request, const Model& model);

// The JSON Schema for the answer, from the vendor's `format` or from an option of llama.cpp, vLLM or Ollama. Nothing
// for plain text.
std::string read_schema(const Field& body, const Field& format);

// The budget for the pictures of a request; 0 for the model's default.
int read_image_tokens(const Field& body);

}  // namespace gemlet::server
