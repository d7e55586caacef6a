#include "engine/errands.h"

#include "base/stopwatch.h"

namespace gemlet {
namespace {

// How long a tower keeps its turn while a step waits for it.
constexpr double kSliceSeconds = 0.1;

}  // namespace

Errands::Errands(Runner& runner, Turns& turns, DiskCache* disk, std::function<void()> on_done)
    : runner_(runner), turns_(turns), disk_(disk), on_done_(std::move(on_done)) {}

Errands::~Errands() {
  for (Running& running : running_) {
    if (running.thread.joinable()) running.thread.join();
  }
}

void Errands::start(Errand errand) {
  Generation::of(errand.sequence).start_meter(runner_);
  Running& running = running_.emplace_back(std::move(errand));
  try {
    if (running.errand.kind != Errand::Kind::encode) runner_.backend().synchronize();  // Ops may still use its blocks.
    running.thread = std::thread([this, &running] {
      try {
        run(running.errand);
      } catch (...) {
        running.errand.error = std::current_exception();
      }
      running.is_done = true;
      on_done_();
    });
  } catch (...) {
    running.errand.error = std::current_exception();
    running.is_done = true;
  }
}

std::vector<Errand> Errands::take_finished() {
  std::vector<Errand> finished;
  running_.remove_if([&](Running& running) {
    if (!running.is_done) return false;
    if (running.thread.joinable()) running.thread.join();
    finished.push_back(std::move(running.errand));
    return true;
  });
  return finished;
}

void Errands::run(Errand& errand) {
  Generation& generation = Generation::of(errand.sequence);
  const Warn warn = [&](std::string text) { generation.mailbox.post(std::move(text)); };
  switch (errand.kind) {
    case Errand::Kind::encode: return encode(errand);
    case Errand::Kind::save: return disk_->save(generation.keys, generation.cache, warn);
    case Errand::Kind::load:
      errand.is_loaded = disk_->load(generation.stored.back(), errand.loaded, generation.cache, warn);
  }
}

void Errands::encode(Errand& errand) {
  Generation& generation = Generation::of(errand.sequence);
  Turn turn(turns_);
  Stopwatch slice;
  const auto between_ops = [&] {
    throw_if_stopped([&] { return generation.is_withdrawn.load(); });
    if (slice.seconds() < kSliceSeconds) return;
    turn.stand_aside();
    slice = {};
  };
  runner_.soft_tokens().encode(errand.encoding, generation.text, generation.soft_tokens,
                               {between_ops, [&](const std::function<void()>& work) { turn.stand_aside(work); }});
}

}  // namespace gemlet
