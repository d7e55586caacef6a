// What the commands that look inside a model print under --json: one object on one line.
#pragma once

#include <span>

#include "gemlet/tensor_report.h"
#include "lab/evaluation.h"
#include "lab/trace/comparison.h"
#include "lab/trace/recorder.h"

namespace gemlet::cli {

void print_json(const TokenIds& ids, std::span<const StageSummary> stages, bool with_statistics);
void print_json(const TraceComparison& comparison);
void print_json(const TensorReport& report);
void print_json(const TextScores& scores);

}  // namespace gemlet::cli
