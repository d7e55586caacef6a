"""`gemlet transcribe`, on random weights: what they write depends on every sample of a clip."""

import json
import re
import signal
import subprocess
import wave
import zlib

import pytest
from openai.types.audio import TranscriptionVerbose

from tools.fixtures.media import FFMPEG, SAMPLE_RATE, read_wav, write_wav

INSTRUCTION = "Transcribe the following speech segment in its original language. Only output the transcription."
QUICK = ["--threads", 1, "--device", "cpu", "--max-tokens", 6]
PAUSES = [22, 52]


def save(path, pieces):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for samples in pieces:
            file.writeframes((samples * 32768).astype("<i2").tobytes())
    return path


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """A minute with two pauses, between which lies the longest clip that there can be."""
    path = write_wav(tmp_path_factory.mktemp("talk") / "talk.wav", seconds=60)
    samples = read_wav(path)
    for second in PAUSES:
        samples[second * SAMPLE_RATE - 1600 :][:3200] = 0
    return save(path, [samples])


@pytest.fixture(scope="module")
def transcribe(gemlet, tiny):
    def run(path, *flags, **options):
        result = gemlet("transcribe", path, "-m", tiny("edge"), *QUICK, *flags, **options)
        assert result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture(scope="module")
def verbose(transcribe, talk):
    return TranscriptionVerbose.model_validate_json(transcribe(talk, "--format", "verbose_json").stdout)


def test_each_segment_is_what_the_model_makes_of_its_stretch_alone(gemlet, model, talk, verbose, tmp_path):
    assert [(segment.start, segment.end) for segment in verbose.segments] == [(0, 22), (22, 52), (52, 60)]
    assert verbose.duration == 60
    prompt = f"<|turn>user\n{INSTRUCTION}<|audio|><turn|>\n<|turn>model\n"
    for segment in verbose.segments:
        clip = save(
            tmp_path / "a.wav", [read_wav(talk)[int(segment.start * SAMPLE_RATE) : int(segment.end * SAMPLE_RATE)]]
        )
        alone = gemlet.json("run", "-m", model, *QUICK, "--temperature", 0, "--raw", prompt, "--audio", clip)
        assert (segment.tokens, segment.text) == (alone["ids"], alone["text"])
        text = segment.text.encode()
        assert segment.compression_ratio == pytest.approx(len(text) / len(zlib.compress(text)))
    assert len({segment.avg_logprob for segment in verbose.segments}) == 3


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_ffmpeg_reads_the_subtitles(transcribe, talk, verbose, tmp_path, kind):
    path = tmp_path / f"talk.{kind}"
    path.write_text(transcribe(talk, "--format", kind).stdout)
    probe = json.loads(
        subprocess.check_output(["ffprobe", "-v", "error", "-show_packets", "-show_format", "-of", "json", path])
    )
    assert probe["format"]["format_name"] == {"srt": "srt", "vtt": "webvtt"}[kind]
    cues = [(float(cue["pts_time"]), float(cue["duration_time"])) for cue in probe["packets"]]
    assert cues == [(segment.start, segment.end - segment.start) for segment in verbose.segments]


def test_text_comes_from_a_pipe_and_through_ffmpeg_alike(transcribe, talk, verbose, tmp_path):
    subprocess.run([*FFMPEG, "-i", talk, "-c:a", "alac", tmp_path / "talk.m4a"], check=True)
    result = transcribe("-", input=(tmp_path / "talk.m4a").read_bytes())
    assert result.stdout == "".join(f"{segment.text}\n" for segment in verbose.segments)
    assert "from 00:00:22.000 to 00:00:52.000 ran out of tokens" in result.stderr


def peak_mib(result):
    return float(re.search(r"peak memory ([\d.]+) MiB", result.stderr)[1])


def test_memory_does_not_grow_with_the_length_of_a_sound(transcribe, talk, tmp_path):
    """No two minutes are the same, or a cache would not grow. Each would take 3.7 MiB if it were held.

    The peak comes when the longest clip has a whole clip after it, which takes more than a minute.
    """
    samples = read_wav(talk)
    paths = [save(tmp_path / f"{n}.wav", (samples * (1 - minute / 100) for minute in range(n))) for n in (2, 5)]
    short, long = (transcribe(path, "--format", "srt", "--max-tokens", 1) for path in paths)
    assert "--> 00:05:00,000" in long.stdout
    assert peak_mib(long) < peak_mib(short) + 3


def test_a_terminal_shows_progress_until_ctrl_c(start, model, talk, terminal, tmp_path):
    """No header gives the length of this file."""
    subprocess.run([*FFMPEG, "-i", talk, "-t", "10", "-b:a", "16k", tmp_path / "part.aac"], check=True)
    (tmp_path / "talk.aac").write_bytes((tmp_path / "part.aac").read_bytes() * 900)
    process = start("transcribe", tmp_path / "talk.aac", "-m", model, *QUICK, stderr=terminal.theirs)
    assert re.search(r"\d+% of 15\d min of sound", terminal.read_until("left  talk.aac"))
    process.send_signal(signal.SIGINT)
    assert (process.wait(timeout=60), process.stdout.read().endswith(b"\n")) == (1, True)


@pytest.mark.parametrize(("name", "words"), [("missing.wav", "cannot open"), ("notes.txt", "not in a known format")])
def test_a_wrong_file_is_refused_before_any_model_is_sought(gemlet, tmp_path, name, words):
    (tmp_path / "notes.txt").write_text("no sound")
    result = gemlet("transcribe", tmp_path / name)
    assert (result.returncode, result.stdout, words in result.stderr) == (1, "", True), result.stderr
