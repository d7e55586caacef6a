"""What cannot be used gets a message that names the file and the cause."""

import struct
import zlib

import pytest
from PIL import Image

from tools.fixtures.media import write_image, write_wav


@pytest.fixture
def refusal(gemlet, tiny):
    def message(*arguments, model=None, status=1, **options):
        result = gemlet("run", "-m", model or tiny("edge"), "Hm?", *arguments, timeout=60, **options)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        return result.stderr

    return message


def saved(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("flag", ["--image", "--audio", "--video"])
def test_a_file_that_is_missing_empty_or_something_else(refusal, tmp_path, flag):
    assert "No such file" in refusal(flag, tmp_path / "absent")
    assert "not a regular file" in refusal(flag, tmp_path)
    assert "nothing is empty" in refusal(flag, saved(tmp_path / "nothing", b""))
    assert "known format" in refusal(flag, saved(tmp_path / "page.jpg", b"<!DOCTYPE html>"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tiff"])
def test_a_picture_that_is_cut_short(refusal, tmp_path, suffix):
    path = write_image(tmp_path / f"a.{suffix}")
    whole = path.read_bytes()
    for size in [20, len(whole) // 2]:
        assert f"a.{suffix} is a damaged" in refusal("--image", saved(path, whole[:size]))


def test_a_sound_or_a_video_that_is_cut_short(refusal, ffmpeg, tmp_path):
    sound = write_wav(tmp_path / "a.wav")
    video = ffmpeg("a.mp4", "-f", "lavfi", "-i", "testsrc2=duration=1", "-c:v", "mpeg4", "-movflags", "faststart")
    sounds = [*(ffmpeg(f"a.{suffix}", "-i", sound) for suffix in ("m4a", "flac", "webm")), sound]
    for flag, path in [*(("--audio", path) for path in sounds), ("--video", video)]:
        assert f"{path.name} is a damaged" in refusal(flag, saved(path, path.read_bytes()[: path.stat().st_size // 2]))
    assert "too short" in refusal("--audio", write_wav(sound, 0.005))


def test_a_tiff_that_ffmpeg_would_misread(refusal, tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "a.tiff", compression="jpeg")
    assert "JPEG compression" in refusal("--image", tmp_path / "a.tiff")


def test_one_kind_given_as_another(refusal, ffmpeg, tmp_path):
    assert "is a picture (PNG), but was given as a sound" in refusal("--audio", write_image(tmp_path / "a.png"))
    assert "no track" in refusal("--audio", ffmpeg("mute.mp4", "-f", "lavfi", "-i", "color=size=32x32:duration=0.1"))
    assert "HEIC format, which is not read; convert" in refusal("--image", saved(tmp_path / "b", b"\0\0\0\x18ftypheic"))


def test_a_playlist_cannot_make_ffmpeg_open_another_file(refusal, ffmpeg, tmp_path):
    other = ffmpeg("other.mp3", "-i", write_wav(tmp_path / "a.wav"))
    playlist = f"ffconcat version 1.0\nfile {other.name}\n".encode()
    assert "known format" in refusal("--audio", saved(tmp_path / "list.mp3", playlist), cwd=tmp_path)
    behind_a_tag = saved(tmp_path / "tagged.mp3", b"ID3\4\0\0\0\0\0\0" + playlist)
    assert "damaged MP3" in refusal("--audio", behind_a_tag, cwd=tmp_path)


def test_past_the_limits(refusal, ffmpeg, tmp_path):
    png = bytearray(write_image(tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 20_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert "20000x20000 pixels, but the limit is 250 million" in refusal("--image", saved(tmp_path / "a.png", png))

    Image.new("1", (7000, 7000)).save(tmp_path / "a.tiff", compression="packbits")
    assert "limit of 40 million pixels" in refusal("--image", tmp_path / "a.tiff")

    header = write_wav(tmp_path / "a.wav").read_bytes()[:40] + struct.pack("<I", 3 * 3600 * 32_000)
    assert "limit of 2 hours" in refusal("--audio", saved(tmp_path / "a.wav", header))
    slides = ffmpeg("a.mkv", "-f", "lavfi", "-i", "color=size=32x32:rate=1/900:duration=9000", "-c:v", "png")
    assert "limit of 2 hours" in refusal("--video", slides)
    assert "250 tokens, but the context holds 200" in refusal(
        "--audio", write_wav(tmp_path / "b.wav", 10), "--context", 200
    )


def test_only_some_formats_need_ffmpeg(gemlet, refusal, tiny, tmp_path):
    without = {"env": {"PATH": tmp_path}}
    assert "a.bmp (BMP) needs ffmpeg" in refusal("--image", write_image(tmp_path / "a.bmp"), **without)
    media = ["--image", write_image(tmp_path / "a.webp"), "--audio", write_wav(tmp_path / "a.wav", 0.2)]
    assert gemlet.json("run", "-m", tiny("edge"), *media, "--max-tokens", 1, **without)["ids"]


def test_what_the_model_cannot_take(refusal, tiny, tmp_path):
    image = ["--image", write_image(tmp_path / "a.png")]
    assert "no audio tower" in refusal("--audio", write_wav(tmp_path / "a.wav"), model=tiny("moe"))
    assert "no vision tower" in refusal(*image, model=tiny("moe", towers="none"))
    assert "multiple of 48" in refusal(*image, "--image-size", "100x100", status=2)
    assert "vendor's runtime" in refusal(*image, "--vision-model", saved(tmp_path / "tower.axmodel", b"?"))
