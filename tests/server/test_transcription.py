"""The route for transcriptions, on a sound of several clips."""

import subprocess

import pytest

from tools.fixtures.media import FFMPEG, write_wav


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("talk") / "talk.wav", seconds=45)


def transcribe(server, file, max_tokens=4, **options):
    return server.openai.audio.transcriptions.create(
        model="any", file=file, extra_body={"max_tokens": max_tokens}, **options
    )


def test_every_format_tells_the_same(server, gemlet, tiny, talk):
    verbose = transcribe(server, talk, response_format="verbose_json", timestamp_granularities=["segment"])
    first, second = verbose.segments
    assert (first.start, second.start, second.end, verbose.duration) == (0, first.end, 45, 45)
    assert verbose.text in (first.text + second.text, f"{first.text} {second.text}")

    whole = transcribe(server, talk, include=["logprobs"])
    assert (whole.text, whole.usage.output_tokens, whole.usage.input_tokens > 45 * 25) == (verbose.text, 8, True)
    assert sum(score.logprob for score in whole.logprobs[:4]) == pytest.approx(4 * first.avg_logprob, abs=0.05)
    *deltas, done = transcribe(server, talk, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == whole.text

    flags = ["-m", tiny("edge"), "--threads", 1, "--device", "cpu", "--max-tokens", 4]
    for kind in ["srt", "vtt"]:
        assert (
            transcribe(server, talk, response_format=kind)
            == gemlet("transcribe", talk, *flags, "--format", kind).stdout
        )


def test_a_sound_longer_than_the_context_is_decoded_once(serve, talk, tmp_path, before_ffmpeg):
    subprocess.run([*FFMPEG, "-i", talk, "-c:a", "alac", tmp_path / "talk.m4a"], check=True)
    before_ffmpeg(f'echo run >> "{tmp_path}/runs"')
    server = serve("--context", 900)
    verbose = server.openai.audio.transcriptions.create(
        model="any", file=tmp_path / "talk.m4a", response_format="verbose_json"
    )
    assert (verbose.duration, (tmp_path / "runs").read_text()) == (45, "run\n")
