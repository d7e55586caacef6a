// What gemlet.npu needs: a decoder that is written in Python, and the server, as the command cannot reach such a one.
#include "gemlet/outside.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <thread>

#include "base/stop.h"
#include "native.h"
#include "server/served_engine.h"
#include "server/server.h"

namespace gemlet {
namespace {

// Arrays cross as bytes. The object is the Decoder of gemlet/npu/_decoder.py.
class PythonDecoder final : public OutsideDecoder {
 public:
  explicit PythonDecoder(nb::object decoder) : decoder_(std::move(decoder)) {}
  ~PythonDecoder() override {
    const AcquireGil gil;
    decoder_.reset();
  }

  int most_rows(int first_position) override {
    const AcquireGil gil;
    return nb::cast<int>(call("most_rows", first_position));
  }
  void forward(const OutsideStep& step) override {
    const AcquireGil gil;
    call("forward", step.first_position, bytes_of(step.embeddings), bytes_of(step.per_layer_inputs), step.needs_logits);
  }
  std::vector<float> logits(int row) override {
    const AcquireGil gil;
    return floats_of(call("logits", row));
  }
  std::vector<float> see(std::span<const uint8_t> rgb, PictureSize size) override {
    const AcquireGil gil;
    return floats_of(call("see", nb::bytes(rgb.data(), rgb.size()), size.height, size.width));
  }
  std::vector<float> hear(std::span<const float> features) override {
    const AcquireGil gil;
    return floats_of(call("hear", bytes_of(features)));
  }

 private:
  // The engine and the server know errors by their kinds, and handle them without the GIL.
  template <class... Args>
  nb::object call(const char* method, const Args&... args) {
    try {
      return decoder_.attr(method)(args...);
    } catch (const nb::python_error& error) {
      const bool is_model = error.matches(nb::module_::import_("gemlet._errors").attr("ModelError"));
      throw Error(is_model ? ErrorKind::model : ErrorKind::device, nb::str(error.value()).c_str());
    }
  }

  static std::vector<float> floats_of(nb::handle result) {
    const auto bytes = nb::cast<nb::bytes>(result);
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
    return values;
  }

  nb::object decoder_;
};

Engine open_with_decoder(const std::filesystem::path& folder, nb::object decoder, const OutsideLimits& limits,
                         const Options& options) {
  const auto outside = std::make_shared<PythonDecoder>(std::move(decoder));
  const nb::gil_scoped_release released;
  return open_outside(folder, outside, limits, options);
}

// Returns once `stop` is set and the answers in progress have ended.
void serve_outside(Engine& engine, const OutsideLimits& limits, const std::string& name, const std::string& host,
                   int port, const std::string& api_key, Stop& stop, nb::handle on_ready, nb::handle on_log) {
  const auto log = [=](const std::string& line) {
    const AcquireGil gil;
    try {
      on_log(line);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(on_log);
    }
  };
  server::Server server({.host = host, .port = port, .api_key = api_key, .log = log});
  server::Model model = server::as_served({std::shared_ptr<void>(), &engine});  // Python owns it.
  model.name = name;
  server::Catalog catalog(std::move(model));
  catalog.sources.front().report.sees = !limits.pictures.empty();
  catalog.sources.front().report.hears = limits.sound_frames > 0;
  server.start(std::move(catalog));
  {
    const AcquireGil gil;
    on_ready(server.port(), server.api_key());
  }
  while (!stop.is_set) std::this_thread::sleep_for(kStopInterval);
  server.drain();
}

}  // namespace

void bind_outside(nb::module_& m) {
  nb::class_<OutsideLayout::Layer>(m, "OutsideLayer")
      .def_ro("window", &OutsideLayout::Layer::window)
      .def_ro("kv_width", &OutsideLayout::Layer::kv_width)
      .def_ro("kv_donor", &OutsideLayout::Layer::kv_donor);
  nb::class_<OutsideLayout>(m, "OutsideLayout")
      .def_ro("hidden_size", &OutsideLayout::hidden_size)
      .def_ro("per_layer_width", &OutsideLayout::per_layer_width)
      .def_ro("vocabulary_size", &OutsideLayout::vocabulary_size)
      .def_ro("layers", &OutsideLayout::layers);
  nb::class_<PictureSize>(m, "PictureSize").def(nb::init<int, int>());
  nb::class_<OutsideLimits>(m, "OutsideLimits").def(nb::init<std::string, int, std::vector<PictureSize>, int>());
  m.def("read_outside_layout", read_outside_layout, WithoutGil());
  m.def("open_outside", open_with_decoder);
  m.def("serve_outside", serve_outside, WithoutGil());
}

}  // namespace gemlet
