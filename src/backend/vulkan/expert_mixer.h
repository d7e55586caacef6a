#pragma once

#include "backend/backend.h"
#include "backend/vulkan/products.h"
#include "backend/vulkan/slots.h"

namespace gemlet::vulkan {

// Computes a Mixture. Every choice keeps its own result, and a row's are added in the order of their ranks at the end.
// So the experts may come in any order and any groups, and the bits are the same.
class ExpertMixer {
 public:
  ExpertMixer(Context& context, Uploader& uploader, Products& products)
      : context_(context), uploader_(uploader), products_(products) {}

  uint64_t workspace_bytes(const StepSize& step) const;
  void discard_workspace();

  void mix(const Mixture& mixture, const LoadedExperts& experts);
  void mix(const Mixture& mixture, SlottedMatrices& slots, ExpertFeed& feed);

 private:
  void begin(const Mixture& mixture, int experts);
  void add(const std::array<Matrices, 3>& stacks, RowRange experts);
  void finish();

  Context& context_;
  Uploader& uploader_;
  Products& products_;
  Mixture mixture_;
  const int32_t* listed_ = nullptr;  // Null for the short kernel.
  Workspace lists_{context_};
  Workspace gated_{context_};
  Workspace results_{context_};
  Workspace records_{context_};
};

}  // namespace gemlet::vulkan
