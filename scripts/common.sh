# shellcheck shell=bash
# What ./gemlet, ./test and .ci/run share. Each function expects to run in the repository's root.

say() { printf '%s\n' "$*" >&2; }

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

die() {
  say "gemlet: $*"
  exit 1
}

os_release=/etc/os-release

# Ubuntu, and what is made from it, has neither of Debian's packages for Chromium.
is_like_ubuntu() { grep -Eqs '^ID(_LIKE)?=.*ubuntu' "$os_release"; }

apt_packages() {
  case $1 in
    build) echo ca-certificates ccache cmake g++ glslc libboost-dev libcli11-dev libcsv-dev libcurl4-openssl-dev \
      libedit-dev libeigen3-dev libfmt-dev libicu-dev libjs-highlight.js libjs-katex libjs-marked libpoppler-glib-dev \
      libsimdjson-dev libsndfile1-dev libsoxr-dev libssl-dev libtiff-dev libtomlplusplus-dev libutf8proc-dev \
      libvips-dev libvulkan-dev libxxhash-dev ninja-build nlohmann-json3-dev pkg-config poppler-data zlib1g-dev ;;
    test) echo ffmpeg fish libgmock-dev libgtest-dev librapidcheck-dev libsimde-dev mesa-vulkan-drivers \
      python3-dev python3-venv spirv-cross vulkan-validationlayers zsh ;;
    slow)
      is_like_ubuntu || echo chromium chromium-driver
      echo clang dpkg-dev file git libclang-rt-dev googletest qemu-user
      [[ $(uname -m) == aarch64 ]] || echo g++-aarch64-linux-gnu
      ;;
    lint) echo clang clang-format clang-tidy git shellcheck ;;
    macos) echo llvm ;;
    release) echo dpkg-dev file python3-dev python3-venv ;;
  esac
}

# macOS has its own libcurl, libedit and zlib. Homebrew has no KaTeX or highlight.js, so CMake asks npm for those.
brew_packages() {
  case $1 in
    build) echo boost ccache cli11 cmake eigen fmt icu4c libcsv libsndfile libsoxr libtiff molten-vk ninja \
      nlohmann-json node openssl@3 pkgconf poppler shaderc simdjson tomlplusplus utf8proc vips vulkan-headers \
      vulkan-loader xxhash ;;
    test) echo ffmpeg fish googletest python@3.13 simde spirv-cross vulkan-validationlayers ;;
    lint) echo llvm shellcheck ;;
  esac
}

# Prints those of the packages, which come after the list of installed ones, that the list lacks.
missing_from() {
  local installed=$'\n'$1$'\n' package
  for package in "${@:2}"; do
    [[ $installed == *$'\n'"$package"$'\n'* ]] || echo "$package"
  done
}

# shellcheck disable=SC2046,SC2086  # Package names hold no spaces.
install_with_apt() {
  local wanted missing as_root=
  wanted=$(for group in "$@"; do apt_packages "$group"; done)
  missing=$(missing_from "$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' $wanted 2>/dev/null |
    sed -n 's/^installed //p')" $wanted | xargs)
  [[ -n $missing ]] || return 0

  say "Installing $missing"
  [[ $(id -u) == 0 ]] || as_root=sudo
  $as_root apt-get update -qq || true # One unreachable source need not stop the rest.
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends --no-remove $missing ||
    die "cannot install the packages. As root, run: apt-get install $missing" \
      $'\n'"If you have them from elsewhere, set GEMLET_NO_INSTALL=1."
}

# Ubuntu's Chromium is a snap. A container cannot run one, and the other tests are worth running without it.
install_chromium_snap() {
  local driver as_root=
  for driver in chromium.chromedriver chromedriver; do
    if "$driver" --version >/dev/null 2>&1; then return; fi
  done
  [[ $(id -u) == 0 ]] || as_root=sudo
  if ! command -v snap >/dev/null || ! $as_root snap install chromium; then
    say "The chat page's tests will be skipped. They need Chromium's snap, or Chrome and chromedriver on the PATH."
  fi
}

# Homebrew's folder opt has every name of a formula: its cellar has icu4c only as, say, icu4c@78.
# shellcheck disable=SC2046,SC2086
install_with_brew() {
  local wanted missing
  command -v brew >/dev/null || die "install Homebrew (https://brew.sh), then run this again"
  wanted=$(for group in "$@"; do brew_packages "$group"; done)
  missing=$(missing_from "$(ls "$(brew --prefix)/opt" 2>/dev/null)" $wanted)
  [[ -z $missing ]] || brew install $missing || die "cannot install:" $missing
}

# Installs what is missing of these groups of packages: build, test, slow, lint, macos, release.
install_packages() {
  if [[ -n ${GEMLET_NO_INSTALL:-} ]]; then
    return
  elif [[ $(uname) == Darwin ]]; then
    install_with_brew "$@"
  elif command -v apt-get >/dev/null; then
    install_with_apt "$@"
    if [[ " $* " == *' slow '* ]] && is_like_ubuntu; then install_chromium_snap; fi
  elif [[ ! -x build/gemlet ]]; then
    say "This system has no apt. Install its equivalents of:" "$(for group in "$@"; do apt_packages "$group"; done)"
  fi
}

# One compiler for each core, as far as memory allows.
build_jobs() {
  local jobs room
  jobs=$(nproc 2>/dev/null || sysctl -n hw.ncpu)
  room=$(awk '/^MemAvailable/ { print int($2 / 2 ^ 20) + 1 }' /proc/meminfo 2>/dev/null || true)
  echo $((${room:-jobs} < jobs ? ${room:-jobs} : jobs))
}

# Passes on Ninja's output, less what it says when there is nothing to do. On a terminal the steps share one line.
show_build() {
  local line erase=
  while IFS= read -r line; do
    case $line in
      'ninja: no work to do.' | 'ninja: Entering directory'* | *'Re-checking globbed directories...') continue ;;
    esac
    printf '%s' "$erase"
    erase=
    if [[ -t 1 && $line == '['[0-9]* ]]; then
      printf '%.79s' "$line"
      erase=$'\r\e[K'
    else
      printf '%s\n' "$line"
    fi
  done
  printf '%s' "$erase"
}

# configure PRESET [CMAKE_FLAG...] shows only what CMake has to say for gemlet.
configure() {
  local output
  output=$(cmake --preset "$@" 2>&1) || die "CMake failed:"$'\n'"$output"
  # When the compiler changes, CMake starts afresh, and forgets the preset's variables too.
  if [[ $output == *'require your cache to be deleted'* && -z ${again:-} ]]; then
    again=1 configure "$@"
    return
  fi
  sed -n 's/^-- gemlet:/gemlet:/p' <<<"$output" >&2
}

# build FOLDER [TARGET...]
build() {
  ninja -C "$1" -j "$(build_jobs)" "${@:2}" 2>&1 | show_build || die "the build failed; the cause is above"
}

# Makes .venv hold tools/requirements.txt.
install_python_packages() {
  local python=python3 uv=(.venv/bin/python -m uv pip install --quiet --python .venv/bin/python)
  local requirements=tools/requirements.txt installed=.venv/installed-requirements.txt
  if cmp -s $requirements $installed && [[ -x .venv/bin/python ]]; then return; fi

  say "Installing the Python packages of $requirements into .venv"
  [[ $(uname) != Darwin ]] || python=python3.13
  $python -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "the tests need Python 3.11 or later"
  [[ -x .venv/bin/pip && -x .venv/bin/python ]] || $python -m venv --clear .venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check uv

  # On Linux the usual torch brings gigabytes of CUDA libraries, which the tests never use.
  if [[ $(uname) == Linux ]] &&
    UV_HTTP_RETRIES=0 timeout 20 "${uv[@]}" --torch-backend cpu --dry-run -r $requirements 2>/dev/null; then
    uv+=(--torch-backend cpu)
  fi
  # uv is much the quicker, but only pip reads pip's settings, such as a mirror.
  "${uv[@]}" -r $requirements || .venv/bin/python -m pip install --quiet -r $requirements
  cp $requirements $installed
}
