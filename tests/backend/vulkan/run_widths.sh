#!/usr/bin/env bash
# run_widths.sh [FILTER] runs the op tests on lavapipe with subgroups of 4 and of 32, as ctest does with 8. Most of the
# time goes to compiling every kernel anew, on one core, so the two run side by side.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
build=${GEMLET_BUILD:-build}
filter=${1:-'*/vulkan:On/Products.*/vulkan_dots:On/Trials.*/vulkan_dots'}

# run_at LANES MANIFEST FILTER
run_at() {
  local output status=0
  output=$(LP_NATIVE_VECTOR_WIDTH=$((32 * $1)) VK_DRIVER_FILES=$2 \
    tests/backend/vulkan/run_ops.sh "$build/tests/backend/backend_test" "$3") || status=$?
  printf 'Subgroups of %d\n%s\n' "$1" "$output"
  [[ $status == 0 && $output != *SKIPPED* ]]
}

manifest=share/vulkan/icd.d/lvp_icd.$(uname -m).json

# Debian 12's lavapipe is too old for the wider size.
if ! command -v micromamba >/dev/null; then
  echo "Subgroups of 32 are not run: they need micromamba, to fetch a newer lavapipe."
  run_at 4 "/usr/$manifest" "$filter"
  exit
fi
newer=$(realpath "$build")/lavapipe
[[ -f $newer/$manifest ]] || micromamba create -qy -p "$newer" -c conda-forge mesa-lavapipe=26.2

status=0
run_at 4 "/usr/$manifest" "$filter" &
run_at 32 "$newer/$manifest" "$filter" || status=$?
wait $! && exit $status
