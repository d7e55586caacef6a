#!/usr/bin/env bash
# run_widths.sh [FILTER] runs op tests on lavapipe with subgroups of 4 and of 32, as ctest does with 8. Each size has to
# compile every kernel anew, so the default is a few tests that reach most of the shaders.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."

few=(Attention.KeepsTheSequencesOfAStepApart Experts.MixAsDefined 'Experts.Route*' 'Products.GateAFactor*' '*LowRank*'
  RowOps.NormAndAdd RowOps.RankSeveralRowsAtOnce 'RowOps.ScoreOnly*' TowerOpsTest.ElementwiseOps 'TowerOpsTest.Recent*')
filter=${1:-$(printf 'On/%s/vulkan:' "${few[@]}")}

# run_at BITS MANIFEST
run_at() {
  export LP_NATIVE_VECTOR_WIDTH=$1 VK_DRIVER_FILES=$2
  echo "Subgroups of $(($1 / 32))"
  tests/backend/vulkan/run_ops.sh build/tests/backend/backend_test "$filter" | tee build/widths.log
  ! grep -q SKIPPED build/widths.log
}

run_at 128 "/usr/share/vulkan/icd.d/lvp_icd.$(uname -m).json"

# Debian 12's lavapipe is too old for the wider size, and its glslc for cooperative matrices.
if ! command -v micromamba >/dev/null; then
  echo "Subgroups of 32 were not run: they need micromamba, to fetch a newer lavapipe."
  exit
fi
newer=$PWD/build/lavapipe
[[ -x $newer/bin/glslc ]] || micromamba create -qy -p "$newer" -c conda-forge mesa-lavapipe=26.2 shaderc
for shader in src/backend/vulkan/shaders/matrices/*.comp; do
  "$newer/bin/glslc" --target-env=vulkan1.2 -Werror "$shader" -o /dev/null
done
run_at 1024 "$newer/share/vulkan/icd.d/lvp_icd.$(uname -m).json"
