#include "base/ascii.h"
#include "base/utf8.h"
#include "cli/batch/rows.h"
#include "server/api_error.h"
#include "server/field.h"

namespace gemlet::cli {
namespace {

// A result is always whole, so a request that was copied from a streaming client loses those options.
void drop_streaming(server::JsonValue& line) {
  for (server::JsonValue& member : line.children) {
    if (member.key != "body") continue;
    std::erase_if(member.children,
                  [](const auto& each) { return each.key == "stream" || each.key == "stream_options"; });
  }
}

BatchRow parse_batch_line(std::string text, int64_t number) {
  BatchRow row{.line = number};
  try {
    server::JsonValue root = server::parse_json(std::move(text));
    drop_streaming(root);
    const server::Field line(root);
    const server::Field id = line["custom_id"].required();
    row.custom_id = id.is_number() ? id.text_or_json() : id.text();
    if (row.custom_id.empty()) id.refuse("is empty");
    line["method"].one_of({"POST"});
    row.url = line["url"].one_of(
        {"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/messages", "/v1/rerank"});
    if (!line["body"].required().is_object()) line["body"].refuse("must be an object");
    row.body = line["body"].json().text();
  } catch (const server::ApiError& error) {
    row.fault = error.what();
  }
  return row;
}

}  // namespace

bool is_jsonl(TextLines& input) {
  const std::string name = lower_case(input.name());
  if (name.ends_with(".xlsx") || name.ends_with(".xls") || name.ends_with(".ods") || name.ends_with(".numbers")) {
    fail(ErrorKind::usage, "{} is a workbook; save its sheet as \"CSV UTF-8\", and give that", input.name());
  }
  return name.ends_with(".jsonl") || name.ends_with(".json") || trim(input.start()).starts_with('{');
}

void read_jsonl(TextLines& input, const RowHandler& on_row) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";  // Where two files were joined.
  if (trim(input.start()).starts_with('[')) {
    fail(ErrorKind::usage, "{} is a JSON list; put one request on each line, as `jq -c '.[]'` does", input.name());
  }
  while (std::optional<std::string> line = input.next()) {
    if (line->starts_with(kMark)) line->erase(0, kMark.size());
    if (!trim(*line).empty()) on_row(parse_batch_line(std::move(*line), input.number()));
  }
}

}  // namespace gemlet::cli
