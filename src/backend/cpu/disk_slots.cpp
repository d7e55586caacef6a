#include "backend/cpu/disk_slots.h"

#include <array>

#include "gemlet/error.h"

namespace gemlet::cpu {
namespace {

constexpr uint64_t kAlignment = DirectReader::kAlignment;

// A drive reaches its speed only with several reads in flight.
constexpr int kReaderThreads = 16;
constexpr uint64_t kLargestRead = 4 * kMiB;

// Guesses start only while fewer reads than this are under way. A read cannot be called back, so this bounds what a
// wrong guess costs.
constexpr int kBusyReads = 6;

// One array of one expert, and the pointer that is to find it in a slot.
struct Piece {
  const File* file;
  uint64_t offset;
  uint64_t bytes;
  const uint8_t** pointer;
};

// Calls read(file, offset, bytes, place) for each stretch of a file that an expert needs, and points `matrices` into
// `slot` accordingly. Arrays that touch are read as one. A stretch starts at an aligned offset, and goes to an aligned
// place in the slot.
template <class ReadStretch>
void lay_out(const StoredExperts& layer, int expert, const uint8_t* slot, ExpertMatrices& matrices, ReadStretch read) {
  std::array<Piece, 9> room{};
  size_t count = 0;
  for (const auto& [stack, matrix] : {std::pair(&layer.gate, &matrices.gate), std::pair(&layer.up, &matrices.up),
                                      std::pair(&layer.down, &matrices.down)}) {
    *matrix = {
        .format = stack->format, .rows = stack->rows, .cols = stack->cols, .global_scale = stack->global_scale(expert)};
    const std::array pointers = {&matrix->data, &matrix->scales, &matrix->biases};
    for (int i = 0; const auto& [extent, row_bytes] : stack->planes()) {
      const uint8_t** pointer = pointers[i++];
      if (row_bytes == 0) continue;
      room[count++] = {extent.file.get(), extent.offset + extent.expert_stride * expert, row_bytes * stack->rows,
                       pointer};
    }
  }
  const std::span pieces = std::span(room).first(count);
  std::ranges::sort(pieces, {}, [](const Piece& piece) { return std::pair(piece.file, piece.offset); });

  uint64_t place = 0;
  for (auto piece = pieces.begin(); piece != pieces.end();) {
    const File* file = piece->file;
    const uint64_t start = round_down(piece->offset, kAlignment);
    uint64_t end = piece->offset;
    for (; piece != pieces.end() && piece->file == file && piece->offset == end; ++piece) {
      if (slot) *piece->pointer = slot + place + (piece->offset - start);
      end += piece->bytes;
    }
    read(*file, start, end - start, place);
    place += round_up(end - start, kAlignment);
  }
}

}  // namespace

DiskSlots::DiskSlots(std::vector<StoredExperts> layers, int count, std::unique_ptr<SlotMemory> memory)
    : layers_(std::move(layers)), memory_(std::move(memory)), slots_(count) {
  for (const StoredExperts& layer : layers_) {
    ExpertMatrices unused;
    lay_out(layer, 0, nullptr, unused, [&](const File& file, auto...) { readers_.try_emplace(&file, file); });
  }
  try {
    for (int i = 0; i < kReaderThreads; ++i) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error&) {
    if (threads_.empty()) throw;  // Fewer will do.
  }
}

DiskSlots::~DiskSlots() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

uint64_t DiskSlots::slot_bytes(const StoredExperts& layer) {
  uint64_t largest = 0;
  ExpertMatrices unused;
  for (int expert = 0; expert < layer.gate.count; ++expert) {
    lay_out(layer, expert, nullptr, unused, [&](const File&, uint64_t, uint64_t bytes, uint64_t place) {
      largest = std::max(largest, place + round_up(bytes, kAlignment));
    });
  }
  return round_up(largest + kOverreadBytes, std::max(kAlignment, page_size()));
}

void DiskSlots::fill(int slot, int layer, int expert) { enqueue(slot, layer, expert, needed_); }

void DiskSlots::guess(int slot, int layer, int expert) { enqueue(slot, layer, expert, guessed_); }

uint64_t DiskSlots::settle(int slot, bool needed) {
  const std::lock_guard lock(mutex_);
  const auto is_its = [slot](const Read& read) { return read.slot == slot; };
  if (!needed) {
    slots_[slot].reads_left -= static_cast<int>(std::erase_if(guessed_, is_its));
    return slots_[slot].bytes_begun;
  }
  std::ranges::copy_if(guessed_, std::back_inserter(needed_), is_its);
  if (std::erase_if(guessed_, is_its) > 0) work_arrived_.notify_one();
  return 0;
}

void DiskSlots::enqueue(int slot, int layer, int expert, std::deque<Read>& queue) {
  uint8_t* memory = nullptr;
  try {
    memory = memory_->take(slot);
  } catch (const Error&) {
    const std::lock_guard lock(mutex_);
    slots_[slot] = {.error = std::current_exception()};
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    Slot& state = slots_[slot];
    state = {};
    lay_out(layers_[layer], expert, memory, state.matrices,
            [&](const File& file, uint64_t offset, uint64_t bytes, uint64_t place) {
              const uint64_t step = round_up(divide_up(bytes, divide_up(bytes, kLargestRead)), kAlignment);
              for (uint64_t done = 0; done < bytes; done += step, ++state.reads_left) {
                const uint64_t needed = std::min(step, bytes - done);
                queue.push_back({slot,
                                 &readers_.at(&file),
                                 offset + done,
                                 {memory + place + done, round_up(needed, kAlignment)},
                                 needed});
              }
            });
  }
  work_arrived_.notify_one();
}

bool DiskSlots::ready(int slot) {
  const std::lock_guard lock(mutex_);
  return slots_[slot].reads_left == 0;
}

void DiskSlots::wait(int slot) {
  while (!ready(slot)) {
    if (!memory_->commit_more()) break;
  }
  std::unique_lock lock(mutex_);
  slot_filled_.wait(lock, [&] { return slots_[slot].reads_left == 0; });
  if (slots_[slot].error) std::rethrow_exception(slots_[slot].error);
}

void DiskSlots::discard(int first_slot) { memory_->discard(first_slot); }

bool DiskSlots::has_work() const { return !needed_.empty() || (!guessed_.empty() && reading_ < kBusyReads); }

void DiskSlots::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [&] { return stopping_ || has_work(); });
    if (stopping_) return;
    std::deque<Read>& queue = needed_.empty() ? guessed_ : needed_;
    const Read read = queue.front();
    queue.pop_front();
    ++reading_;
    slots_[read.slot].bytes_begun += read.needed;
    if (has_work()) work_arrived_.notify_one();

    lock.unlock();
    std::exception_ptr error;
    try {
      read.reader->read(read.offset, read.out, read.needed);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();

    --reading_;
    Slot& slot = slots_[read.slot];
    if (error) slot.error = std::move(error);
    if (--slot.reads_left == 0) slot_filled_.notify_all();
  }
}

}  // namespace gemlet::cpu
