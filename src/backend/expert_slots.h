// The two halves of expert streaming that meet at the op interface. A back end provides slots and knows how to fill
// them; the model's pool decides what goes in which.
#pragma once

#include <climits>
#include <cstdint>
#include <span>

namespace gemlet {

// Fixed places in a back end's memory, each large enough for any one expert.
class ExpertSlots {
 public:
  virtual ~ExpertSlots() = default;

  // Starts to load an expert, behind any op already issued that reads the slot. No other fill of the slot is under
  // way.
  virtual void fill(int slot, int layer, int expert) = 0;

  // Whether `wait` would return without blocking.
  virtual bool ready(int slot) = 0;

  // Returns once ops may read the slot. Throws if its fill failed.
  virtual void wait(int slot) = 0;

  // Gives back the memory of this slot and all later ones, which are idle. A slot takes it again before it is filled.
  virtual void discard(int first_slot) = 0;

  // How many of the first `allowed` slots should be filled for now, as memory may be slow on its first use. That is at
  // least one, and falls only with `allowed`. No slot past those is in use.
  virtual int usable_slots(int allowed) { return allowed; }

  // Whether a fill holds up neither the caller nor any op until it is waited for.
  virtual bool fills_aside() const { return false; }
};

// Slots that can also load an expert on a guess, using only time that their source would spend idle.
class GuessingSlots : public ExpertSlots {
 public:
  // How many guesses are worth starting after the fills so far.
  virtual int room_for_guesses() const { return INT_MAX; }

  // As `fill`, but it yields to every fill that is needed, unless it is too quick to stop.
  virtual void guess(int slot, int layer, int expert) = 0;

  // A guess that is needed becomes an ordinary fill. Any other is given up, and leaves nothing of use in its slot once
  // `wait` returns. The result is the bytes that were read in vain.
  virtual uint64_t settle(int slot, bool needed) = 0;
};

struct SlottedExpert {
  int expert = 0;
  int slot = 0;
};

// Hands out each expert that a mixture needs, once, as it becomes ready. For more than kMaxDecodeRows rows they come
// in ascending order, so that a back end may add them up as they come; for fewer, in any order.
class ExpertFeed {
 public:
  virtual ~ExpertFeed() = default;

  // The next few, or none at the end. The slots of the previous call may be refilled from now on.
  virtual std::span<const SlottedExpert> next() = 0;
};

}  // namespace gemlet
