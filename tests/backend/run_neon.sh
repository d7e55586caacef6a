#!/usr/bin/env bash
# Runs the op tests of the NEON kernels under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/../.."
cmake -G Ninja -S cmake/neon -B build-neon >/dev/null
cmake --build build-neon --target backend_test
qemu-aarch64 -cpu max build-neon/tests/backend_test --gtest_brief=1 --gtest_filter='*/neon*'
