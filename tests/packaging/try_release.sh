#!/usr/bin/env bash
# try_release.sh FOLDER installs the tarball and the wheel that are there, and asks each. It is meant for a bare system,
# and needs only Python.
set -euo pipefail
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..
files=$(realpath "$1")
cd "$(mktemp -d)"

ask() {
  [[ $("$1" run -m demo "Repeat: hello") == hello ]]
  echo "$1 answered $SECONDS s after its installation began"
  "$1" run -m demo --image "$root/docs/chat.png" "What is in the picture?"
  [[ $("$1" run -m demo --audio rising.wav "What do you hear?") == "The tone rises." ]]
}

python3 - <<'END'
import math, struct, wave
with wave.open("rising.wav", "wb") as file:
    file.setparams((1, 2, 44100, 0, "NONE", ""))
    seconds = (index / 44100 for index in range(44100))
    file.writeframes(b"".join(struct.pack("<h", int(9000 * math.sin(math.tau * (400 + 300 * t) * t))) for t in seconds))
END

SECONDS=0
tar -xzf "$files"/gemlet-*.tar.gz
ask gemlet-*/bin/gemlet

SECONDS=0
python3 -m venv venv
venv/bin/pip install --quiet --only-binary :all: "$files"/gemlet-*.whl
ask venv/bin/gemlet
venv/bin/python "$root/examples/tour.py"
