// What the server says of its models, in each vendor's shape.
#pragma once

#include "server/api_error.h"
#include "server/model_pool.h"

namespace gemlet::server {

// For OpenAI and Anthropic.
JsonText describe_model(const Catalog& catalog, const ModelName& name, Vendor vendor);
JsonText list_models(const Catalog& catalog, Vendor vendor);

// Ollama's /api/version, /api/tags, /api/ps and /api/show.
JsonText ollama_version();
JsonText list_ollama_models(const Catalog& catalog);
JsonText list_loaded_models(const ModelPool& pool);
JsonText show_ollama_model(const Catalog& catalog, const ModelName& name, const RequestDefaults& defaults);

}  // namespace gemlet::server
