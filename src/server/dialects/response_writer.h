// Writes the answer to OpenAI's /v1/responses.
#pragma once

#include "server/dialects/dialects.h"

namespace gemlet::server {

struct ResponsePlan {
  JsonText settings;                  // The members of a response that do not depend on the answer.
  bool reasoning_as_summary = false;  // A client that asks for a summary shows nothing else.
  ResponseStore* store = nullptr;     // Null if the response is not to be kept.
  std::vector<Message> history;       // What it is kept with. Empty if that is too large.
};

std::unique_ptr<Writer> make_response_writer(ResponsePlan plan, Toolbox toolbox);

}  // namespace gemlet::server
