#include "text/guide.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <stdexcept>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/chat_renderer.h"
#include "text/grammar/loop_detector.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema_compiler.h"
#include "text/markers.h"
#include "text/reply_parser.h"

namespace gemlet {
namespace {

// How many tokens a loop may last. Calls carry whole files, which may well repeat themselves for a while.
constexpr size_t kAnswerLoopTokens = 512;
constexpr size_t kCallLoopTokens = 2048;

// The grammar of the calls that may be made now, if any may.
std::optional<grammar::Grammar> call_grammar(const Chat& chat, MemoryMeter& memory) {
  for (const std::string& name : chat.allowed_tools) {
    if (std::ranges::count(chat.tools, name, &Tool::name) == 0) {
      fail(ErrorKind::usage, "The choice of tool names \"{}\", which is not among the tools.", repair_utf8(name));
    }
  }
  if (chat.tools.empty() && chat.tool_choice == ToolChoice::required) {
    fail(ErrorKind::usage, "A tool call is required, but there are no tools.");
  }
  if (chat.tools.empty() || chat.tool_choice == ToolChoice::none) return std::nullopt;

  std::vector<const Tool*> callable;
  for (const Tool& tool : chat.tools) {
    if (chat.allowed_tools.empty() || std::ranges::count(chat.allowed_tools, tool.name) > 0) callable.push_back(&tool);
  }
  return grammar::compile_calls(callable, &memory);
}

// The start of the answer, as the prompt has it.
std::string_view answer_so_far(const Chat& chat) {
  if (!chat.continue_last || chat.messages.empty()) return {};
  const std::string_view content = chat.messages.back().content;
  const std::string_view trimmed = trim(content);
  return trimmed.empty() ? trimmed : content.substr(trimmed.data() - content.data());
}

// Under ignore_eos nothing stops a reply, but something must still follow a complete answer.
std::vector<int32_t> ending_ids(const Tokenizer& tokenizer, std::span<const int32_t> stop_ids) {
  std::vector<int32_t> ids(stop_ids.begin(), stop_ids.end());
  std::erase_if(ids, [&](int32_t id) { return id < 0 || id >= tokenizer.size(); });
  return ids.empty() ? stop_markers(tokenizer) : ids;
}

}  // namespace

class Guide::State {
 public:
  State(const Tokenizer& tokenizer, const TokenIndex& index, const Request& request, std::span<const int32_t> prompt,
        std::span<const int32_t> stop_ids, MemoryMeter memory)
      : tokenizer_(tokenizer),
        stop_ids_(ending_ids(tokenizer, stop_ids)),
        thought_left_(request.thinking_budget.value_or(std::numeric_limits<int>::max())),
        mask_(tokenizer.size()) {
    if (thought_left_ < 0) fail(ErrorKind::usage, "The budget for thinking cannot be negative.");
    if (!request.schema.empty()) answer_ = grammar::compile_answer(request.schema, &memory);
    if (const auto* chat = std::get_if<Chat>(&request.prompt)) {
      adopt(*chat, memory);
    } else if (const std::optional<int32_t> think = tokenizer.find(kThink)) {
      may_think_ = std::ranges::count(prompt, *think) > 0;
    }
    if (leaves_thought_open(tokenizer, prompt)) section_ = Section::thought;
    if (answer_ || calls_) {
      check_markers();
      tables_ = &index.tables();
      // Here, and not between two steps, where every other reply would wait for it.
      if ((answer_ && answer_->holds_strings) || (calls_ && calls_->holds_strings)) tables_->groups();
    }

    // A matcher runs between steps, where it cannot wait for memory.
    const uint64_t mask_bytes = mask_.words().size_bytes();
    const auto matching = [&](const auto& rules) {
      return rules ? grammar::Matcher::working_bytes(*rules, mask_bytes) : 0;
    };
    memory.add(mask_bytes + std::max(matching(answer_), matching(calls_)));
    memory_ = memory.finish();
  }

  Allowed allowed() {
    const bool is_free = section_ == Section::thought ? thought_left_ > 0 || !channel_close_
                                                      : section_ == Section::open && !is_answer_held();
    if (is_free) return {.banned = list_banned()};
    if (!mask_is_current_) fill_mask();
    mask_is_current_ = true;
    return {.bits = mask_.words()};
  }

  void push(int32_t id) {
    const bool mask_was_current = std::exchange(mask_is_current_, false);
    if (section_ == Section::ended) return;
    if (id == call_open_ && calls_ && section_ != Section::call) {
      section_ = Section::call;  // Even from a thought that was not closed, as the model sometimes does.
      matcher_.emplace(*calls_);
    } else if (section_ == Section::thought) {
      think(id);
    } else if (section_ == Section::open && id == channel_open_) {
      section_ = Section::thought;
    } else if (section_ == Section::call && id == call_close_) {
      section_ = Section::after_call;
    } else if (section_ != Section::open || is_answer_held()) {
      mask_is_current_ = write(id) && mask_was_current;
    }
  }

  bool looping() const {
    return is_stuck_ || loops_.length() >= (section_ == Section::answer ? kAnswerLoopTokens : kCallLoopTokens);
  }

 private:
  // A reply is `open` in free text, and before an answer that is held to a schema or must be a call.
  enum class Section { open, thought, answer, call, after_call, ended };

  void adopt(const Chat& chat, MemoryMeter& memory) {
    calls_ = call_grammar(chat, memory);
    has_tools_ = !chat.tools.empty();
    must_call_ = chat.tool_choice == ToolChoice::required;
    parallel_calls_ = chat.parallel_tool_calls;
    if (must_call_) answer_.reset();

    const std::string_view begun = answer_so_far(chat);
    may_think_ = (chat.think || asks_to_think(chat.messages)) && begun.empty();
    if (!answer_ || begun.empty()) return;
    section_ = Section::answer;
    if (!matcher_.emplace(*answer_).push(begun) || matcher_->is_stuck()) {
      fail(ErrorKind::usage, "The answer to be continued does not fit the schema. Correct it, or leave it out.");
    }
  }

  void check_markers() const {
    if (stop_ids_.empty() || (calls_ && !(call_open_ && call_close_ && tokenizer_.find(kQuote)))) {
      fail(ErrorKind::model, "{} lacks the tokens that end a reply or frame a call. Use a Gemma 4 tokenizer.",
           tokenizer_.source().string());
    }
  }

  bool is_answer_held() const { return answer_ || must_call_; }

  std::span<const int32_t> list_banned() {
    banned_.clear();
    if (is_answer_held()) banned_ = stop_ids_;  // A thought must give way to the answer.
    if (thought_left_ == 0 && channel_open_) banned_.push_back(*channel_open_);
    if (has_tools_ && !calls_ && call_open_) banned_.push_back(*call_open_);
    if (has_tools_ && result_open_) banned_.push_back(*result_open_);  // It would end the reply with no call made.
    return banned_;
  }

  void fill_mask() {
    mask_.clear();
    if (is_stuck_) return allow_stop();
    switch (section_) {
      case Section::open:
        if (answer_) allow_text(grammar::Matcher(*answer_));
        if (calls_) mask_.add(*call_open_);
        if (may_think_ && thought_left_ > 0 && channel_open_ && channel_close_) mask_.add(*channel_open_);
        break;
      case Section::thought: mask_.add(*channel_close_); break;
      case Section::answer:
        allow_text(*matcher_);
        if (matcher_->is_complete()) allow_stop();
        break;
      case Section::call: matcher_->is_complete() ? mask_.add(*call_close_) : allow_text(*matcher_); break;
      case Section::after_call:
        if (parallel_calls_) mask_.add(*call_open_);
        allow_stop();
        break;
      case Section::ended: allow_stop(); break;
    }
  }

  void allow_text(const grammar::Matcher& matcher) {
    matcher.add_allowed(*tables_, mask_);
    for (const int32_t id : stop_ids_) mask_.remove(id);  // A checkpoint may name ordinary tokens among them.
  }

  void allow_stop() {
    for (const int32_t id : stop_ids_) mask_.add(id);
  }

  void think(int32_t id) {
    if (id == channel_close_) {
      section_ = Section::open;
      may_think_ = false;
    } else if (thought_left_ > 0) {
      --thought_left_;
    }
  }

  // Returns whether the same tokens are allowed as before.
  bool write(int32_t id) {
    if (std::ranges::count(stop_ids_, id) > 0) {
      section_ = Section::ended;
      return false;
    }
    if (section_ == Section::open && answer_) {
      section_ = Section::answer;
      matcher_.emplace(*answer_);
    }
    const bool was_far = matcher_ && matcher_->is_far_from_limits();
    const std::string bytes = grammar::bytes_of(tokenizer_, id);
    if (!matcher_ || bytes.empty() || !matcher_->push(bytes)) throw std::logic_error("a token that was not allowed");
    loops_.push(id, matcher_->debt());
    is_stuck_ = matcher_->is_stuck();
    return was_far && tables_->plain.back().has(id) && matcher_->is_far_from_limits();
  }

  Reservation memory_;
  const Tokenizer& tokenizer_;
  const grammar::TokenTables* tables_ = nullptr;
  const std::optional<int32_t> channel_open_ = tokenizer_.find(kChannelOpen);
  const std::optional<int32_t> channel_close_ = tokenizer_.find(kChannelClose);
  const std::optional<int32_t> call_open_ = tokenizer_.find(kCallOpen);
  const std::optional<int32_t> call_close_ = tokenizer_.find(kCallClose);
  const std::optional<int32_t> result_open_ = tokenizer_.find(kResultOpen);
  const std::vector<int32_t> stop_ids_;

  std::optional<grammar::Grammar> answer_;
  std::optional<grammar::Grammar> calls_;
  bool has_tools_ = false;
  bool must_call_ = false;
  bool parallel_calls_ = false;
  bool may_think_ = false;  // Before an answer that is held. A free one may start a thought at any time.
  int thought_left_;

  Section section_ = Section::open;
  std::optional<grammar::Matcher> matcher_;
  grammar::LoopDetector loops_;
  bool is_stuck_ = false;

  grammar::TokenMask mask_;
  bool mask_is_current_ = false;
  std::vector<int32_t> banned_;
};

Guide::Guide(const Tokenizer& tokenizer, const TokenIndex& index, const Request& request,
             std::span<const int32_t> prompt_ids, std::span<const int32_t> stop_ids, const MemoryAccount& account)
    : state_(std::make_unique<State>(tokenizer, index, request, prompt_ids, stop_ids,
                                     MemoryMeter(account, "enforcing these schemas", request.should_stop))) {}

Guide::Guide(Guide&&) noexcept = default;
Guide& Guide::operator=(Guide&&) noexcept = default;
Guide::~Guide() = default;

Allowed Guide::allowed() { return state_->allowed(); }
void Guide::push(int32_t id) { state_->push(id); }
bool Guide::looping() const { return state_->looping(); }

}  // namespace gemlet
