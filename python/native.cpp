// The public C++ API, as it is, in Python. The package's modules make it pleasant; _native.pyi lists it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <utility>

#include "base/units.h"
#include "gemlet/engine.h"
#include "gemlet/locate.h"
#include "native.h"

namespace gemlet {
namespace {

// "--kv 8" becomes kv=8, and "--draft lookup" draft="lookup". A picture's options are keywords of Image.
std::string as_keyword(std::string_view name, std::string_view value) {
  if (name.starts_with("image_")) name.remove_prefix(std::strlen("image_"));
  const char* quote = value.find_first_not_of("0123456789") == std::string_view::npos ? "" : "\"";
  return std::string(name).append("=").append(quote).append(value).append(quote);
}

std::string with_keywords(std::string_view message) { return respell_options(message, as_keyword); }

void bind_inputs(nb::module_& m) {
  nb::enum_<Device>(m, "Device")
      .value("auto", Device::automatic)
      .value("cpu", Device::cpu)
      .value("cuda", Device::cuda)
      .value("vulkan", Device::vulkan);
  nb::enum_<Role>(m, "Role")
      .value("system", Role::system)
      .value("user", Role::user)
      .value("assistant", Role::assistant)
      .value("tool", Role::tool);
  nb::enum_<MediaKind>(m, "MediaKind")
      .value("image", MediaKind::image)
      .value("audio", MediaKind::audio)
      .value("video", MediaKind::video);
  nb::enum_<ToolChoice>(m, "ToolChoice")
      .value("auto", ToolChoice::automatic)
      .value("none", ToolChoice::none)
      .value("required", ToolChoice::required);

  nb::class_<Options>(m, "Options")
      .def(nb::init<>())
      .def_rw("device", &Options::device)
      .def_rw("isa", &Options::isa)
      .def_rw("threads", &Options::threads)
      .def_rw("memory", &Options::memory)
      .def_rw("gpu_memory", &Options::gpu_memory)
      .def_rw("context", &Options::context)
      .def_rw("prefill_chunk", &Options::prefill_chunk)
      .def_rw("expert_slots", &Options::expert_slots)
      .def_rw("cpu_layers", &Options::cpu_layers)
      .def_rw("reproducible", &Options::reproducible)
      .def_rw("parallel", &Options::parallel)
      .def_rw("kv", &Options::kv)
      .def_rw("draft", &Options::draft)
      .def_rw("draft_depth", &Options::draft_depth)
      .def_rw("cache_dir", &Options::cache_dir)
      .def_rw("cache_size", &Options::cache_dir_bytes)
      .def_rw("chat_template", &Options::chat_template)
      .def_rw("lora", &Options::lora)
      .def_rw("media", &Options::media)
      .def_rw("vision_model", &Options::vision_model);
  nb::class_<Media>(m, "Media")
      .def(nb::init<MediaKind>())
      .def_rw("path", &Media::path)
      .def_rw("position", &Media::position)
      .def_rw("tokens", &Media::tokens)
      .def_rw("height", &Media::height)
      .def_rw("width", &Media::width)
      .def("set_bytes", [](Media& media, const nb::bytes& bytes) { media.bytes.assign(bytes.c_str(), bytes.size()); })
      .def("set_pixel_layout",
           [](Media& media, int height, int width, int channels) {
             media.pixels = {height, width, channels};
           })
      .def("set_sample_layout",
           [](Media& media, int rate, int channels) {
             media.samples = {rate, channels};
           })
      .def("set_embeddings", [](Media& media, const nb::bytes& floats) {
        media.embeddings.resize(floats.size() / sizeof(float));
        std::memcpy(media.embeddings.data(), floats.data(), media.embeddings.size() * sizeof(float));
      });
  nb::class_<Tool>(m, "Tool").def(nb::init<std::string, std::string, std::string, bool>());
  nb::class_<ToolCall>(m, "ToolCall")
      .def(nb::init<std::string, std::string, std::string>())
      .def_ro("name", &ToolCall::name)
      .def_ro("arguments", &ToolCall::arguments);
  nb::class_<Message>(m, "Message")
      .def(nb::init<Role, std::string, std::string, std::vector<ToolCall>, std::string, std::vector<Media>>());
  nb::class_<Chat>(m, "Chat").def(
      nb::init<std::vector<Message>, bool, std::vector<Tool>, ToolChoice, std::vector<std::string>>());
  nb::class_<RawText>(m, "RawText").def(nb::init<std::string, std::vector<Media>>());
  nb::class_<Sampling>(m, "Sampling")
      .def_rw("temperature", &Sampling::temperature)
      .def_rw("top_k", &Sampling::top_k)
      .def_rw("top_p", &Sampling::top_p)
      .def_rw("min_p", &Sampling::min_p)
      .def_rw("repeat_penalty", &Sampling::repeat_penalty)
      .def_rw("seed", &Sampling::seed);
  nb::class_<Request>(m, "Request")
      .def(nb::init<Prompt>())
      .def_rw("sampling", &Request::sampling)
      .def_rw("max_tokens", &Request::max_tokens)
      .def_rw("stop", &Request::stop)
      .def_rw("ignore_eos", &Request::ignore_eos)
      .def_rw("schema", &Request::schema)
      .def_rw("thinking_budget", &Request::thinking_budget)
      .def_rw("top_logprobs", &Request::top_logprobs);
  nb::class_<EmbeddingInput>(m, "EmbeddingInput").def(nb::init<std::string, std::vector<Media>>());
  nb::class_<EmbeddingRequest>(m, "EmbeddingRequest")
      .def(nb::init<std::vector<EmbeddingInput>>())
      .def_rw("task", &EmbeddingRequest::task)
      .def_rw("dimensions", &EmbeddingRequest::dimensions);
}

void bind_results(nb::module_& m) {
  nb::enum_<FinishReason>(m, "FinishReason")
      .value("stop", FinishReason::stop)
      .value("length", FinishReason::length)
      .value("cancelled", FinishReason::cancelled)
      .value("tool_calls", FinishReason::tool_calls)
      .value("repetition", FinishReason::repetition);
  nb::class_<Stats>(m, "Stats")
      .def_ro("device", &Stats::device)
      .def_ro("prompt_tokens", &Stats::prompt_tokens)
      .def_ro("cached_tokens", &Stats::cached_tokens)
      .def_ro("generated_tokens", &Stats::generated_tokens)
      .def_ro("prefill_tps", &Stats::prefill_tps)
      .def_ro("decode_tps", &Stats::decode_tps)
      .def_ro("peak_rss_bytes", &Stats::peak_rss_bytes)
      .def_ro("kv_bytes", &Stats::kv_bytes)
      .def_ro("drafted", &Stats::drafted)
      .def_ro("accepted", &Stats::accepted);
  nb::class_<TokenScore>(m, "TokenScore")
      .def_ro("id", &TokenScore::id)
      .def_prop_ro("piece", [](const TokenScore& score) { return nb::bytes(score.bytes.data(), score.bytes.size()); })
      .def_ro("logprob", &TokenScore::logprob);
  nb::class_<TokenLogprobs>(m, "TokenLogprobs")
      .def_ro("chosen", &TokenLogprobs::chosen)
      .def_ro("top", &TokenLogprobs::top);
  nb::class_<Reply>(m, "Reply")
      .def_ro("prompt_ids", &Reply::prompt_ids)
      .def_ro("ids", &Reply::ids)
      .def_ro("text", &Reply::text)
      .def_ro("reasoning", &Reply::reasoning)
      .def_ro("tool_calls", &Reply::tool_calls)
      .def_ro("finish_reason", &Reply::finish_reason)
      .def_ro("stats", &Reply::stats)
      .def_ro("logprobs", &Reply::logprobs);
}

// The callbacks below are handles, which the caller keeps alive: counting references would need the GIL.

Engine open_engine(const std::string& model, const Options& options, Stop& stop, nb::handle on_note,
                   nb::handle on_progress) {
  const Download download{[=](const std::string& text) {
                            const AcquireGil gil;
                            on_note(with_keywords(text));
                          },
                          [=](const std::string& file, uint64_t done, uint64_t total) {
                            const AcquireGil gil;
                            on_progress(file, done, total);
                          },
                          stop.check()};
  Engine engine(locate(model, download), with_assistant(model, options, download));
  for (const std::string& note : engine.notes()) download.on_note(note);
  return engine;
}

// Without `on_text`, Python is not entered between the first token and the last.
Reply generate(Engine& engine, Request request, Stop& stop, nb::handle on_note, nb::handle on_text) {
  request.should_stop = stop.check();
  std::vector<TokenLogprobs> unsent;  // They go with the next piece of the text.
  return engine.generate(request, [&](const Event& event) {
    const auto* text = std::get_if<TextDelta>(&event);
    const auto* reasoning = std::get_if<ReasoningDelta>(&event);
    if (const auto* warning = std::get_if<Warning>(&event)) {
      const AcquireGil gil;
      on_note(with_keywords(warning->text));
    }
    if (on_text.is_none()) return;
    if (const auto* scored = std::get_if<TokenScored>(&event)) unsent.push_back(scored->logprobs);
    if (text || reasoning) {
      const AcquireGil gil;
      on_text(text ? text->text : "", reasoning ? reasoning->text : "", std::exchange(unsent, {}));
    }
  });
}

// Returns [inputs, dimensions] floats, in a buffer that NumPy can write to.
nb::bytearray embed(Engine& engine, EmbeddingRequest& request, Stop& stop) {
  request.should_stop = stop.check();
  const Embeddings result = [&] {
    const nb::gil_scoped_release released;
    return engine.embed(request);
  }();
  const size_t row = sizeof(float) * result.vectors.front().size();
  nb::bytearray floats;
  floats.resize(row * result.vectors.size());
  for (size_t index = 0; index < result.vectors.size(); ++index) {
    std::memcpy(static_cast<char*>(floats.data()) + index * row, result.vectors[index].data(), row);
  }
  return floats;
}

TokenIds trace(Engine& engine, const Prompt& prompt, Stop& stop, nb::handle on_logits, nb::handle wants_stage,
               nb::handle on_stage) {
  Trace trace{.should_stop = stop.check()};
  if (!on_logits.is_none()) {
    trace.on_logits = [=](std::span<const float> logits) {
      const AcquireGil gil;
      on_logits(bytes_of(logits));
    };
  }
  if (!wants_stage.is_none()) {
    trace.wants_stage = [=](std::string_view name) {
      const AcquireGil gil;
      return nb::cast<bool>(wants_stage(name));
    };
    trace.on_stage = [=](const StageRows& rows) {
      const AcquireGil gil;
      on_stage(rows.name, rows.first_position, rows.width, bytes_of(rows.values));
    };
  }
  return engine.trace(prompt, trace);
}

// Frees the model now, whoever still refers to the Python object. Nothing but this may be called on it afterwards.
void close_engine(Engine& engine) { const Engine last_owner = std::move(engine); }

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string message = with_keywords(error.what());  // A path in it need not be UTF-8.
    const nb::object raised =
        nb::module_::import_("gemlet._errors")
            .attr("error_for")(error.kind(), nb::bytes(message.data(), message.size()), error.options());
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

NB_MODULE(_native, m) {
  m.attr("version") = GEMLET_VERSION;
  nb::set_leak_warnings(false);  // A model that lives until the program ends is no leak.
  nb::enum_<ErrorKind>(m, "ErrorKind")
      .value("usage", ErrorKind::usage)
      .value("model", ErrorKind::model)
      .value("io", ErrorKind::io)
      .value("network", ErrorKind::network)
      .value("memory", ErrorKind::memory)
      .value("context", ErrorKind::context)
      .value("numeric", ErrorKind::numeric)
      .value("device", ErrorKind::device)
      .value("cancelled", ErrorKind::cancelled)
      .value("media", ErrorKind::media);
  nb::register_exception_translator(raise_in_python);
  bind_inputs(m);
  bind_results(m);
  bind_outside(m);

  nb::class_<Stop>(m, "Stop").def(nb::init<>()).def("set", [](Stop& stop) { stop.is_set = true; });
  m.def("parse_bytes", parse_bytes);
  m.def("open", open_engine, WithoutGil());
  nb::class_<Engine>(m, "Engine")
      .def_prop_ro("context", &Engine::context)
      .def_prop_ro("hidden_size", &Engine::hidden_size)
      .def_prop_ro("embedding_size", &Engine::embedding_size)
      .def_prop_ro("layer_count", &Engine::layer_count)
      .def("for_each_note",
           [](const Engine& engine, nb::handle on_note) {
             for (const std::string& note : engine.notes()) on_note(with_keywords(note));
           })
      .def("tokenize", &Engine::tokenize, WithoutGil())
      .def(
          "detokenize", [](const Engine& engine, const TokenIds& ids) { return engine.detokenize(ids); }, WithoutGil())
      .def("generate", generate, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), WithoutGil())
      .def("close", close_engine, WithoutGil())
      .def("embed", embed)
      .def("trace", trace, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), WithoutGil());
}

}  // namespace gemlet
