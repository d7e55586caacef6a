// The options that several dialects share. Each of them takes the others' too, where the name is free.
#pragma once

#include "gemlet/limits.h"
#include "server/dialects/dialects.h"

namespace gemlet::server {

constexpr int kMaxSamples = 16;

// Sampling, stop strings and the length of the answer.
Request read_sampling(const Field& body);

// Whether and how long to think, in any dialect's words. Anthropic's effort is for answers without thinking too, so it
// only sets how long.
void read_thinking(const Field& body, Chat& chat, Request& request, const Field& anthropic_effort = {});

// The JSON Schema for the answer, or nothing for plain text.
std::string read_format(const Field& format);

// The budget for the pictures of a request; 0 for the model's default.
int read_image_tokens(const Field& body);

// Refuses the options of other servers that would change a vector or a ranking.
void check_embedding_options(const Field& body);

// Call it last. Refuses what was not read and is known to change an answer, and warns of what is not known at all.
void check_unread_options(const Field& body, Warnings& warnings);

}  // namespace gemlet::server
