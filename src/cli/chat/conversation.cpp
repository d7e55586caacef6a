#include "cli/chat/conversation.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "cli/answer.h"
#include "cli/chat/saved.h"
#include "cli/input.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/statistics.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

std::optional<MediaKind> kind_attached_by(std::string_view command) {
  if (command == "/image") return MediaKind::image;
  if (command == "/audio") return MediaKind::audio;
  if (command == "/video") return MediaKind::video;
  return std::nullopt;
}

// The places of the user's messages, from `first` on.
std::vector<size_t> find_questions(const std::vector<Message>& turns, size_t first) {
  std::vector<size_t> places;
  for (size_t place = first; place < turns.size(); ++place) {
    if (turns[place].role == Role::user) places.push_back(place);
  }
  return places;
}

}  // namespace

Conversation::Conversation(const Arguments& arguments)
    : arguments_(arguments),
      attached_(read_media(arguments)),
      engine_(load_model(arguments)),
      settings_(arguments.request),
      system_(arguments.system.value_or("")),
      think_(arguments.think) {
  // A fault in a file, or a model that cannot chat, would otherwise fail every turn.
  engine_.prompt_ids(Chat{.messages = {{.media = attached_}}}, stop_requested);
  engine_.load();
}

bool Conversation::answer(const std::string& text) {
  retries_ = 0;
  unanswered_ = text;
  return ask({.content = text, .media = attached_}, turns_.size());
}

// The question and its answer take the place of all but the first `earlier` turns.
bool Conversation::ask(Message question, size_t earlier) {
  Request request = settings_.request();
  request.prompt = chat_of(std::span(turns_).first(earlier).subspan(left_out_), &question);
  if (request.sampling.seed) *request.sampling.seed += retries_;

  Reply reply;
  try {
    reply = stream_answer(engine_, request);
  } catch (const Error& error) {
    is_full_ = error.kind() == ErrorKind::context;
    throw;
  }
  const bool stopped = reply.finish_reason == FinishReason::cancelled;
  is_full_ = report_if_cut_short(engine_, request, reply);
  if (is_full_ && earlier > left_out_) report("/trim leaves out the oldest turns and answers again.");
  report(stopped ? "Stopped." : describe(reply.stats));
  if (stopped && reply.text.empty()) return true;

  if (std::exchange(unanswered_, std::nullopt)) attached_.clear();
  turns_.resize(earlier);
  turns_.push_back(std::move(question));
  turns_.push_back({Role::assistant, reply.text, reply.reasoning});
  return check_fits_schema(request, reply);
}

Chat Conversation::chat_of(std::span<const Message> earlier, const Message* question) const {
  Chat chat{.think = think_};
  if (!system_.empty()) chat.messages.push_back({Role::system, system_});
  chat.messages.insert(chat.messages.end(), earlier.begin(), earlier.end());
  if (question != nullptr) chat.messages.push_back(*question);
  return chat;
}

bool Conversation::obey(const ChatCommand& command) {
  const auto [name, argument] = command;
  if (name == "/retry" && argument.empty()) return retry();
  if (name == "/trim" && argument.empty()) return trim_turns();
  if (name == "/clear") {
    turns_.clear();
    attached_.clear();
    start_afresh({});
    report("The conversation is forgotten.");
  } else if (name == "/think" && (argument.empty() || argument == "on" || argument == "off")) {
    think_ = argument.empty() ? !think_ : argument == "on";
    report(think_ ? "Thinking is on." : "Thinking is off.");
  } else if (name == "/system") {
    system_ = argument;
    report(system_.empty() ? "The instructions are removed." : "The instructions are set.");
  } else if (name == "/set") {
    report(argument.empty() ? settings_.describe() : settings_.set(argument));
  } else if (name == "/save") {
    save(argument);
  } else if (name == "/load" && !argument.empty()) {
    load(typed_path(argument));
  } else if (const std::optional<MediaKind> kind = kind_attached_by(name)) {
    if (argument.empty()) fail(ErrorKind::usage, "{} needs the path of a file", name);
    attach(*kind, argument);
  } else if (name == "/help") {
    report(chat_help());
  } else {
    refuse_chat_command(command);
  }
  return true;
}

void Conversation::advise_after(const Error& error) const {
  if (error.kind() == ErrorKind::context && is_full_) {
    report(turns_.size() > left_out_
               ? "/trim leaves out the oldest turns and sends the message again, and /clear starts afresh."
               : "Send a shorter message, or /clear to start afresh.");
  }
  if (!attached_.empty()) report("What was attached still goes with the next message.");
}

bool Conversation::retry() {
  const std::vector<size_t> questions = find_questions(turns_, left_out_);
  if (!unanswered_ && questions.empty()) fail(ErrorKind::usage, "there is no message to answer again");
  if (unanswered_) return ask({.content = *unanswered_, .media = attached_}, turns_.size());
  ++retries_;
  return ask(turns_[questions.back()], questions.back());
}

// It frees half of the context, so that the prompt cache serves many turns before the next time.
bool Conversation::trim_turns() {
  std::optional<Message> waiting;
  std::vector<size_t> starts = find_questions(turns_, left_out_ + 1);
  if (unanswered_) {
    waiting = {.content = *unanswered_, .media = attached_};
    if (turns_.size() > left_out_) starts.push_back(turns_.size());
  }
  if (starts.empty()) fail(ErrorKind::usage, "there is no earlier turn to leave out");

  const auto tokens_from = [&](size_t start) {
    const Chat chat = chat_of(std::span(turns_).subspan(start), waiting ? &*waiting : nullptr);
    try {
      return std::ssize(engine_.prompt_ids(chat, stop_requested));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::context) throw;
      return std::numeric_limits<ptrdiff_t>::max();
    }
  };
  if (waiting && tokens_from(starts.back()) >= engine_.context()) {
    fail(ErrorKind::usage, "the last message does not fit the context even alone; send a shorter one");
  }
  left_out_ = *std::partition_point(starts.begin(), starts.end() - 1,
                                    [&](size_t start) { return tokens_from(start) > engine_.context() / 2; });
  report(fmt::format("The model no longer sees the first {} of the {} messages. /save still keeps them.", left_out_,
                     turns_.size()));
  return !is_full_ || retry();
}

// The file is tried at once, so that a fault in it does not cost the message.
void Conversation::attach(MediaKind kind, std::string_view path) {
  Media media = read_media({kind, typed_path(path)}, arguments_);
  const size_t tokens = engine_.prompt_ids(RawText{.media = {media}}, stop_requested).size() - 1;
  report(fmt::format("{} ({} tokens) goes with the next message.", media.path.string(), tokens));
  attached_.push_back(std::move(media));
}

void Conversation::save(std::string_view argument) {
  const bool force = take_force(argument);
  const std::filesystem::path path = argument.empty() ? file_ : typed_path(argument);
  if (path.empty()) fail(ErrorKind::usage, "/save needs the path of a file");
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored)) {
    if (!std::filesystem::is_regular_file(path, ignored)) fail(ErrorKind::usage, "{} is not a file", path.string());
    if (!force && !std::filesystem::equivalent(path, file_, ignored)) {
      fail(ErrorKind::usage, "{} exists; give another name, or replace it with /save --force {}", path.string(),
           argument);
    }
  }
  save_messages(chat_of(turns_, nullptr).messages, path);
  file_ = path;
  report(fmt::format("Saved {} messages to {}.", turns_.size(), path.string()));
}

void Conversation::load(const std::filesystem::path& path) {
  std::vector<Message> messages = load_messages(path);
  for (Message& message : messages) {
    for (Media& media : message.media) size_picture(media, arguments_);
  }
  const bool has_system = !messages.empty() && messages.front().role == Role::system;
  system_ = has_system ? messages.front().content : "";
  messages.erase(messages.begin(), messages.begin() + (has_system ? 1 : 0));
  turns_ = std::move(messages);
  start_afresh(path);
  report(fmt::format("Loaded {} messages{} from {}.", turns_.size(), has_system ? " and the instructions" : "",
                     path.string()));
  if (!turns_.empty()) report(fmt::format("The last one is: {}", turns_.back().content));
}

// So that /save never puts one conversation in the place of another unasked.
void Conversation::start_afresh(const std::filesystem::path& file) {
  left_out_ = 0;
  unanswered_.reset();
  is_full_ = false;
  retries_ = 0;
  file_ = file;
}

}  // namespace gemlet::cli
