#include "server/faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace gemlet::server {
namespace {

constexpr std::string_view kOwnFault = "the server cannot use its model or one of its files; its log has the cause";
constexpr std::string_view kAfterPath = " \t\n:;,)'\"`";

// The other kinds are about the server's own files and network.
bool may_be_told(ErrorKind kind) {
  return kind == ErrorKind::usage || kind == ErrorKind::context || kind == ErrorKind::media ||
         kind == ErrorKind::memory || kind == ErrorKind::numeric || kind == ErrorKind::device ||
         kind == ErrorKind::cancelled;
}

// The message of a refusal may quote the request, and so may the inner parts of its parameter's path.
std::string summary_of(const ApiError& error) {
  if (error.status >= 500) return error.what();
  const std::string option = error.parameter.substr(0, error.parameter.find_first_of(".["));
  return fmt::format("refused{}{}", option.empty() ? "" : " for " + option,
                     error.code.empty() ? "" : ", " + error.code);
}

}  // namespace

Faults::Faults() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/", ignored)) roots_.push_back(entry.path().string());
}

Fault Faults::explain(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ApiError& error) {
    return sift(error);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::device) device_failed_ = true;
    if (!may_be_told(error.kind())) return {{500, std::string(kOwnFault)}, error.what()};
    return sift(ApiError(error));
  } catch (const std::bad_alloc&) {
    return {{503, "the server is out of memory"}, "out of memory"};
  } catch (const std::exception& error) {
    return {{500, "the server failed; its log has the cause"}, error.what()};
  }
}

Fault Faults::sift(ApiError error) const {
  std::string for_log = summary_of(error);
  static_cast<std::runtime_error&>(error) = std::runtime_error(without_paths(error.what()));
  return {std::move(error), std::move(for_log)};
}

void Faults::check_health(const ModelPool& models) const {
  // After most of a GPU's errors, every later call in the process fails too.
  if (device_failed_) throw ApiError(503, "the device has failed; restart the server");
  try {
    models.check_files();
  } catch (const Error&) {
    throw ApiError(503, "the model's files were changed while in use; restart the server");
  }
}

// The engine is given absolute paths alone, so each of its paths starts with an entry of the root folder, which a JSON
// pointer or a route does not. A path may hold spaces, so all goes up to the end of the word that has the last slash.
std::string Faults::without_paths(std::string message) const {
  for (size_t at = message.find('/'); at != std::string::npos; at = message.find('/', at + 1)) {
    const auto before = static_cast<unsigned char>(at == 0 ? ' ' : message[at - 1]);
    if (std::isalnum(before) != 0 || before == '#') continue;
    const std::string_view rest = std::string_view(message).substr(at);
    const auto begins_it = [&](const std::string& root) {
      return rest.starts_with(root) &&
             (rest.size() == root.size() || std::isalnum(static_cast<unsigned char>(rest[root.size()])) == 0);
    };
    if (std::ranges::none_of(roots_, begins_it)) continue;
    const size_t end = std::min(message.find_first_of(kAfterPath, message.rfind('/')), message.size());
    return message.replace(at, end - at, "a file of the server");
  }
  return message;
}

}  // namespace gemlet::server
