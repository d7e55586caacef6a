// The memory budget. Whatever grows with a request holds a Reservation from before it is allocated until it is freed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "gemlet/options.h"

namespace gemlet {

// The books of one budget. Any thread may use it.
//
// Requests hold some memory while they wait for more, so they could all end up waiting for each other. To rule that
// out, only one at a time may be large. The others together keep within a share that the large one cannot have.
class MemoryLedger : public std::enable_shared_from_this<MemoryLedger> {
 public:
  enum class Use {
    fixed,    // What an engine always needs, such as its weights. It is booked even if that overdraws the budget.
    model,    // What an engine takes and gives back as it runs: keys and values, temporaries, caches.
    request,  // What an Account holds.
  };

  struct Figures {
    uint64_t capacity = 0;
    uint64_t fixed = 0;
    uint64_t model = 0;
    uint64_t requests = 0;
    uint64_t awaited = 0;  // Asked for, and to be granted as soon as a model gives it back.
    uint64_t share = 0;    // For all requests but the large one.
    int waiting = 0;       // Reservations that want to grow.

    // The most that one request can ever have, its keys and values included.
    uint64_t request_limit() const;

    // What a model could take now. It leaves a little, so that small requests need not wait for its next step.
    int64_t available() const;
  };

  // What one request holds. Copies are the same account.
  class Account {
   public:
    Account() = default;  // Of no ledger. It grants everything.

    explicit operator bool() const { return books_ != nullptr; }
    uint64_t held() const;
    uint64_t limit() const;

   private:
    friend class MemoryLedger;
    friend class Reservation;
    struct Books;
    std::shared_ptr<Books> books_;
  };

  // `option` is the one that sets the budget, for messages.
  static std::shared_ptr<MemoryLedger> make(uint64_t capacity, uint64_t share, std::string option = "--memory");
  ~MemoryLedger();

  Account open_account();
  Figures figures() const;
  void set_share(uint64_t bytes);

  // Until the result is dropped, `notify` is called whenever memory is awaited. It must not call the ledger.
  std::shared_ptr<void> watch(std::function<void()> notify);

  // `tidy` is called before a request gives back many bytes, to make the allocator do so too.
  void set_tidy(void (*tidy)());

 private:
  friend class Reservation;
  struct Entry;
  struct State;

  MemoryLedger();

  std::unique_ptr<State> state_;
};

using MemoryAccount = MemoryLedger::Account;

// Some bytes of a ledger, at first none, which it gets back when this is destroyed. For one thread at a time.
class Reservation {
 public:
  Reservation() noexcept;  // Of no ledger. It can have any size.

  // `purpose` goes into refusals, as in "reading this picture".
  Reservation(const MemoryAccount& account, std::string purpose);
  Reservation(MemoryLedger& ledger, MemoryLedger::Use use);
  Reservation(Reservation&&) noexcept;
  Reservation& operator=(Reservation&&) noexcept;
  ~Reservation();

  uint64_t bytes() const;

  // Waits until the memory is free. Throws a TooLargeError at once if the account could never have so much, and a
  // `cancelled` error if `should_stop` says so.
  void resize(uint64_t bytes, const StopCheck& should_stop = {});

  // The same without waiting. After false, it keeps its place in the queue, and a later call will succeed.
  bool ask(uint64_t bytes);

  // For a model. After false, nothing has changed.
  bool try_resize(uint64_t bytes);

 private:
  std::unique_ptr<MemoryLedger::Entry> entry_;
};

}  // namespace gemlet
