"""Files to samples and features, against exact tones and the feature extractor of transformers."""

import os
import resource
import struct
import subprocess
import sys

import numpy as np
import pytest

from tools.fixtures.media import SAMPLE_RATE, read_wav, write_wav


def tones(rate, *pitches, seconds=0.5):
    times = np.arange(int(rate * seconds)) / rate
    return sum(0.3 * np.sin(2 * np.pi * pitch * times) for pitch in pitches)


def wav(path, samples, rate=SAMPLE_RATE, kind="f4", extensible=False, stated_size=None):
    """`samples` is [frames] or [frames, channels]. A chunk of odd length comes before the data."""
    samples, size = samples.reshape(len(samples), -1), int(kind[1])
    if kind[0] == "f":
        data = samples.astype(kind).tobytes()
    else:
        codes = np.round(samples * 2 ** (8 * size - 1)).astype("<i8") + (128 if size == 1 else 0)
        data = codes.reshape(-1, 1).view(np.uint8)[:, :size].tobytes()
    code, frame = 3 if kind[0] == "f" else 1, size * samples.shape[1]
    form = struct.pack("<HHIIHH", 0xFFFE if extensible else code, samples.shape[1], rate, rate * frame, frame, 8 * size)
    form += (
        struct.pack("<HHIH", 22, 8 * size, 0, code) + bytes.fromhex("000000001000800000aa00389b71")
        if extensible
        else b""
    )
    stated = struct.pack("<I", len(data) if stated_size is None else stated_size)
    body = b"WAVEfmt " + struct.pack("<I", len(form)) + form + b"note\3\0\0\0abc\0data" + stated + data
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(("kind", "channels"), [("u1", 1), ("i2", 2), ("i3", 6), ("i4", 1), ("f4", 2), ("f8", 3)])
def test_every_depth_gives_the_mean_of_the_channels(probe, tmp_path, kind, channels, extensible):
    samples = np.stack([tones(SAMPLE_RATE, 200 * (channel + 1)) for channel in range(channels)], 1)
    [found] = probe("samples", wav(tmp_path / "a", samples, kind=kind, extensible=extensible))
    np.testing.assert_allclose(found, samples.mean(1), atol=max(2.0 ** (-8 * int(kind[1])), 1e-7) * 1.01)


def test_a_big_endian_file(probe, tmp_path):
    samples = tones(SAMPLE_RATE, 440).astype(">f4")
    form = struct.pack(">4sIHHIIHH4sI", b"fmt ", 16, 3, 1, SAMPLE_RATE, 4 * SAMPLE_RATE, 4, 32, b"data", samples.nbytes)
    (tmp_path / "a").write_bytes(b"RIFX" + struct.pack(">I", 36 + samples.nbytes) + b"WAVE" + form + samples.tobytes())
    assert np.array_equal(*probe("samples", tmp_path / "a"), samples)


@pytest.mark.parametrize(("name", "options"), [("a.mp3", []), ("a.mp3", ["-q:a", 0, "-write_xing", 0]), ("a.ogg", [])])
def test_files_that_were_joined_lose_nothing(probe, ffmpeg, tmp_path, name, options):
    """The loud start makes a length that is guessed from the first frame too short."""
    samples = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 4000), tones(SAMPLE_RATE, 440, seconds=2)])
    parts = [ffmpeg(f"{part}{name}", "-i", wav(tmp_path / "source", samples), *options) for part in range(2)]
    (tmp_path / name).write_bytes(b"".join(part.read_bytes() for part in parts))
    assert len(*probe("samples", tmp_path / name)) >= 2 * len(samples) - 640


@pytest.mark.parametrize("stated_size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_file_that_was_written_to_a_pipe(probe, tmp_path, stated_size):
    samples = tones(SAMPLE_RATE, 440).astype(np.float32)
    assert np.array_equal(*probe("samples", wav(tmp_path / "a", samples, stated_size=stated_size)), samples)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 24000, 44100, 48000, 192000, 22254])
def test_resampling_keeps_what_fits_and_removes_what_would_fold_over(probe, tmp_path, rate):
    kept = [440, 0.44 * min(rate, SAMPLE_RATE)]
    [found] = probe("samples", wav(tmp_path / "a", tones(rate, *kept, *[8100][: rate > 16200], seconds=2), rate))
    expected = tones(SAMPLE_RATE, *kept, seconds=2)
    assert len(found) == len(expected)
    np.testing.assert_allclose(found[200:-200], expected[200:-200], atol=1e-3 if rate == 22254 else 3e-5)


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("a.flac", [], 0),
        ("a.aiff", [], 0),
        ("a.wav", ["-c:a", "pcm_mulaw"], 0.02),
        ("a.mp3", [], 0.1),
        ("a.m4a", [], 0.1),
        ("a.ogg", [], 0.1),
        ("a.webm", [], 0.1),
        ("a.mp4", ["-f", "lavfi", "-i", "color=size=32x32:duration=0.5"], 0.1),
    ],
)
def test_other_formats(probe, ffmpeg, tmp_path, name, options, error):
    source = wav(tmp_path / "source", np.stack([tones(48000, 440), tones(48000, 1000)], 1), 48000, "i2")
    [expected], [found] = probe("samples", source), probe("samples", ffmpeg(name, "-i", source, *options))
    assert abs(len(found) - len(expected)) <= (640 if error else 0)  # Lossy formats work in whole blocks.
    assert np.linalg.norm(found[:7000] - expected[:7000]) <= error * np.linalg.norm(expected[:7000])


def features(samples):
    from transformers import Gemma4AudioFeatureExtractor

    batch = Gemma4AudioFeatureExtractor()([samples], return_tensors="np")
    return {"mel": batch["input_features"][0][batch["input_features_mask"][0]]}


@pytest.mark.parametrize("seconds", [0.011, 1, 1.2345])
def test_mel_features(probe, remembered, tmp_path, seconds):
    path = write_wav(tmp_path / "a.wav", seconds)
    expected = remembered(features, read_wav(path))["mel"]
    np.testing.assert_allclose(probe("mel", path)[0].reshape(-1, 128), expected, atol=1e-3)


def test_a_long_sound_is_split_at_its_pauses_and_loses_nothing(probe, tmp_path):
    samples = tones(SAMPLE_RATE, 300, seconds=75).astype(np.float32)
    pauses = [5, 23.5, 51, 70]
    for second in pauses:
        samples[int(second * SAMPLE_RATE) :][:6000] *= 0.01
    clips = probe("clips", wav(tmp_path / "a", samples))
    assert np.array_equal(np.concatenate(clips), samples)
    cuts = np.cumsum([len(clip) for clip in clips])[:-1] / SAMPLE_RATE
    np.testing.assert_allclose(cuts, np.add(pauses[1:3], 0.19), atol=0.1)


@pytest.mark.parametrize("seconds", [0.5, 30, 30.001, 31, 31.001, 61.5, 125])
def test_clips_that_are_cut_while_decoding_are_those_of_the_whole_sound(probe, tmp_path, seconds):
    samples = np.random.default_rng(int(1000 * seconds)).uniform(-0.5, 0.5, int(seconds * SAMPLE_RATE))
    whole, streamed = (probe(what, wav(tmp_path / "a", samples)) for what in ["clips", "stream"])
    assert [clip.tobytes() for clip in streamed] == [clip.tobytes() for clip in whole]


def test_no_clip_comes_twice_when_ffmpeg_takes_over_late(probe, ffmpeg, tmp_path):
    part = ffmpeg("part.mp3", "-i", wav(tmp_path / "source", tones(SAMPLE_RATE, 440, seconds=35)))
    (tmp_path / "joined.mp3").write_bytes(2 * part.read_bytes())
    [whole] = probe("samples", tmp_path / "joined.mp3")
    np.testing.assert_allclose(np.concatenate(probe("stream", tmp_path / "joined.mp3")), whole, atol=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_an_hour_is_cut_into_clips_in_less_memory_than_its_samples_take(gemlet, tmp_path):
    size, limit = 2 * 3600 * SAMPLE_RATE, 150 << 20  # As floats, they take 220 MiB.
    path = wav(tmp_path / "a", np.zeros(1), kind="i2", stated_size=size)
    os.truncate(path, path.stat().st_size + size)

    def succeeds(what):
        command = [gemlet.path.parent / "tests" / "media" / "media_probe", what, path]
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
        ) as process:
            written = sum(map(len, iter(lambda: process.stdout.read(1 << 20), b"")))
        return process.returncode == 0 and written >= 2 * size

    assert (succeeds("stream"), succeeds("clips")) == (True, False)
