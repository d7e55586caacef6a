#!/usr/bin/env bash
# run_ops.sh PROGRAM FILTER runs op tests under Vulkan's validation layer, and fails if that has anything to say.
set -euo pipefail

export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
export VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT:VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT
export VK_LOADER_DEBUG=layer
if [[ $(uname) == Darwin ]]; then
  VK_LAYER_PATH=$(brew --prefix vulkan-validationlayers)/share/vulkan/explicit_layer.d
  export VK_LAYER_PATH
fi
status=0
output=$("$1" --gtest_brief=1 --gtest_filter="$2" 2>&1) || status=$?
grep -v 'LAYER: ' <<<"$output" || true
[[ $status == 0 ]] || exit $status
if grep -q 'there is no Vulkan driver' <<<"$output"; then exit 0; fi # The report has the skips.
if ! grep -q "Inserted device layer \"\?$VK_INSTANCE_LAYERS" <<<"$output"; then
  echo "The validation layer was not loaded. On Debian it is in vulkan-validationlayers."
  exit 1
fi
! grep -Eq 'Validation (Error|Warning)|VUID-|SYNC-HAZARD' <<<"$output"
