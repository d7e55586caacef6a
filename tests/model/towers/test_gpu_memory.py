"""Towers inside --gpu-memory. These need a GPU."""

import json

import pytest

from tools.fixtures.media import write_image, write_wav

FLAGS = ["--device", "cuda", "--context", 512, "--prefill-chunk", 64, "--draft", "off"]
GREEDY = ["Hm?", "--max-tokens", 8, "--ignore-eos", "--temperature", 0, "--json"]


@pytest.mark.parametrize(("flag", "write"), [("--image", write_image), ("--audio", write_wav)])
def test_a_tower_takes_room_only_when_a_prompt_needs_it(gemlet, tiny, tmp_path, flag, write):
    model = ["-m", tiny("edge"), *FLAGS]
    if "cannot use --device cuda" in (report := gemlet("inspect", *model, "--json")).stderr:
        pytest.skip(report.stderr)
    least = json.loads(report.stdout)["minimum_bytes"] >> 20
    media = [flag, write(tmp_path / ("a.png" if flag == "--image" else "a.wav"))]

    def run(mebibytes, *arguments):
        return gemlet("run", *model, *GREEDY, "--gpu-memory", f"{mebibytes}M", *arguments)

    assert run(least).returncode == 0
    refusal = run(least, *media)
    assert refusal.returncode == 1
    assert "beside the model; raise --gpu-memory" in refusal.stderr
    tight, ample = (json.loads(run(least + extra, *media).stdout) for extra in (128, 1024))
    assert tight["ids"] == ample["ids"]
    assert tight["stats"]["gpu_bytes"] <= (least + 128) << 20
