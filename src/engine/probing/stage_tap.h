#pragma once

#include <map>

#include "backend/backend.h"
#include "gemlet/engine.h"
#include "model/tap.h"

namespace gemlet {

// Brings the stages that a Trace wants to the host.
class StageTap : public Tap {
 public:
  // `first_position` gives that of the current step's first row. Without it, each stage counts its own rows.
  StageTap(const Trace& trace, Backend& backend, std::function<int()> first_position = {})
      : trace_(trace), backend_(backend), first_position_(std::move(first_position)) {}

  bool wants(const Stage& stage) const override { return trace_.wants_stage(stage.name()); }

  void record(const Stage& stage, int first_row, Tensor values) override {
    values_.resize(static_cast<size_t>(values.rows) * values.cols);
    for (int row = 0; row < values.rows; ++row) {
      backend_.read(values_.data() + static_cast<ptrdiff_t>(row) * values.cols, values.row(row),
                    sizeof(float) * values.cols);
    }
    const std::string name = stage.name();
    int& seen = rows_seen_[name];
    trace_.on_stage({name, first_position_ ? first_position_() + first_row : seen, values.cols, values_});
    seen += values.rows;
  }

 private:
  const Trace& trace_;
  Backend& backend_;
  std::function<int()> first_position_;
  std::map<std::string, int> rows_seen_;
  std::vector<float> values_;
};

}  // namespace gemlet
