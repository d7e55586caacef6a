#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/tally.h"
#include "gemlet/engine.h"
#include "os/spool.h"

namespace gemlet {

// Which stages to record. An empty list allows all.
struct StageFilter {
  std::vector<std::string> patterns;  // As a shell's, for a whole name or for what follows any of its dots.
  std::vector<int> layers;            // Of the decoder, ascending.

  bool allows(std::string_view name) const;
};

struct StageSummary {
  std::string name;
  int64_t rows = 0;
  int width = 0;
  ValueStatistics statistics;
  std::vector<float> first_values;
};

// Gathers the rows of stages as they come, chunk by chunk.
class Recorder {
 public:
  // `positions`, ascending, are those of the prompt to keep; none keeps all. A tower's rows are always kept.
  Recorder(TokenIds ids, std::vector<int> positions);

  // Keeps the values themselves, for `write`, in place of their statistics. They wait in a nameless file made here.
  void keep_values(const std::filesystem::path& spool) { spool_.emplace(spool); }

  void add(const StageRows& rows);

  // In running order.
  std::vector<StageSummary> summaries() const;

  // As safetensors: `ids`, `positions` if only some were kept, and each stage as float32 [rows, width].
  void write(OutputFile& file, const StopCheck& should_stop) const;

 private:
  struct Piece {
    uint64_t offset = 0;  // In the spool.
    uint64_t bytes = 0;
  };

  struct Stage {
    StageSummary summary;
    Tally tally;
    std::vector<Piece> pieces;
  };

  void keep(Stage& stage, std::span<const float> values);

  TokenIds ids_;
  std::vector<int> positions_;
  std::optional<Spool> spool_;
  std::map<std::string, Stage, std::less<>> stages_;
};

}  // namespace gemlet
