# Builds the files of a release, tries them on bare systems, and keeps them as artifacts. It publishes nothing.
name: Release files

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, cuda: debian12/x86_64}
          - {runner: ubuntu-24.04-arm, cuda: ubuntu2204/sbsa}
    runs-on: ${{ matrix.runner }}
    container: debian:12
    steps:
      # CUDA 12.8 is the first that knows sm_120, and runs on more drivers than CUDA 13.
      - name: Install the CUDA toolkit
        run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates curl git
          curl -fsSO https://developer.download.nvidia.com/compute/cuda/repos/${{ matrix.cuda }}/cuda-keyring_1.1-1_all.deb
          dpkg -i cuda-keyring_1.1-1_all.deb
          apt-get update
          apt-get install -y --no-install-recommends cuda-nvcc-12-8 libcublas-dev-12-8
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # For a glslc that has cooperative matrices.
      - run: ./test
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  bare:
    needs: linux
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        image: ["debian:12", "debian:13", "ubuntu:24.04"]
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.image }}
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends python3-venv
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist
      - run: tests/packaging/try_release.sh dist

  # This wheel uses Homebrew's libraries, and is not self-contained.
  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: ./test
      - name: Build the wheel, and try it
        run: |
          .venv/bin/python -m pip wheel --no-deps --wheel-dir dist .
          python3.13 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/venv/bin/python" examples/tour.py
      - uses: actions/upload-artifact@v4
        with:
          name: macos-15
          path: dist
