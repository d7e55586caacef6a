"""What cannot be used gets a message that names the file and the cause."""

import re
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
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


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tiff", "gif", "avif", "pdf"])
def test_a_picture_that_is_cut_short(refused, tmp_path, suffix):
    path = write_image(tmp_path / f"a.{suffix}", 160, 120)
    whole = path.read_bytes()
    for size in [20, len(whole) // 2, len(whole) - 40]:
        assert f"a.{suffix} is a damaged" in refused("image", saved(path, whole[:size]))


def test_a_png_with_a_changed_byte(refused, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png", compress_level=0)
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[100] ^= 1
    assert "checksum" in refused("image", saved(tmp_path / "a.png", png))


def test_a_bmp_whose_palette_has_an_impossible_size(refused, tmp_path):
    Image.new("L", (64, 64)).save(tmp_path / "a.bmp")
    bmp = bytearray((tmp_path / "a.bmp").read_bytes())
    bmp[46:50] = struct.pack("<I", 100_000)
    assert "damaged BMP" in refused("image", saved(tmp_path / "a.bmp", bmp))


def test_a_sound_or_a_video_that_is_cut_short(refusal, refused, ffmpeg, tmp_path):
    sound = write_wav(tmp_path / "a.wav")
    video = ffmpeg("a.mp4", "-f", "lavfi", "-i", "testsrc2=duration=1", "-c:v", "mpeg4", "-movflags", "faststart")
    sounds = [ffmpeg(f"a.{suffix}", "-i", sound) for suffix in ("m4a", "flac", "webm", "mp3", "opus", "aiff", "caf")]
    sounds += [ffmpeg("long.wav", "-i", sound, "-rf64", "always"), sound]
    for what, path in [
        *(("samples", path) for path in sounds),
        ("video", video),
        ("video", ffmpeg("a.avi", "-i", video)),
    ]:
        assert f"{path.name} is a damaged" in refused(
            what, saved(path, path.read_bytes()[: path.stat().st_size * 3 // 4])
        )
    assert "too short" in refusal("--audio", write_wav(sound, 0.005))


def test_one_kind_given_as_another(refusal, ffmpeg, tmp_path):
    assert "is a picture (PNG), but was given as a sound" in refusal("--audio", write_image(tmp_path / "a.png"))
    assert "no track" in refusal("--audio", ffmpeg("mute.mp4", "-f", "lavfi", "-i", "color=size=32x32:duration=0.1"))
    svg = saved(tmp_path / "a.svg", b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    assert "known format" in refusal("--image", svg)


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

    Image.new("1", (7000, 7000)).save(tmp_path / "a.bmp")
    assert "limit of 40 million pixels" in refusal("--image", tmp_path / "a.bmp")

    slow = ["-f", "lavfi", "-i", "anullsrc=r=1000:cl=mono:n=50000", "-t", 7201, "-c:a", "pcm_u8"]
    assert "limit of 2 hours" in refusal("--audio", ffmpeg("a.wav", *slow))
    slides = ffmpeg("a.mkv", "-f", "lavfi", "-i", "color=size=32x32:rate=1/900:duration=9000", "-c:v", "png")
    assert "limit of 2 hours" in refusal("--video", slides)
    assert "250 tokens, but the context holds 200" in refusal(
        "--audio", write_wav(tmp_path / "b.wav", 10), "--context", 200
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_ffmpeg_is_held_to_a_limit_that_is_raised_when_it_runs_out(probe, refused, ffmpeg, before_ffmpeg, monkeypatch):
    path = ffmpeg("a.mp4", "-f", "lavfi", "-i", "testsrc2=size=64x64:duration=0.2", "-c:v", "mpeg4")
    expected = probe("video", path)
    wait = 'while [ "$(ulimit -d)" = unlimited ]; do :; done'
    before_ffmpeg(f'{wait}; [ "$(ulimit -d)" -gt "$NEEDED_KIB" ] || ulimit -d 20000')
    monkeypatch.setenv("NEEDED_KIB", "200000")
    assert all(np.array_equal(*pair) for pair in zip(probe("video", path), expected, strict=True))
    monkeypatch.setenv("NEEDED_KIB", "9000000")
    assert "a.mp4 is too large" in refused("video", path)


def test_only_some_formats_need_ffmpeg(gemlet, refusal, tiny, ffmpeg, tmp_path):
    without = {"env": {"PATH": tmp_path}}
    assert "a.bmp (BMP) needs ffmpeg" in refusal("--image", write_image(tmp_path / "a.bmp"), **without)
    media = ["--image", write_image(tmp_path / "a.gif"), "--audio", write_wav(tmp_path / "a.wav", 0.2)]
    for suffix in ("mp3", "flac", "ogg"):
        media += ["--audio", ffmpeg(f"a.{suffix}", "-i", tmp_path / "a.wav")]
    assert gemlet.json("run", "-m", tiny("edge"), *media, "--max-tokens", 1, **without)["ids"]


def test_text_needs_no_decoder_and_a_picture_names_it(gemlet, tiny, tmp_path):
    alone = shutil.copy(gemlet.path, tmp_path)
    command = [alone, "run", "-m", tiny("edge"), "--max-tokens", "1", "Hm?"]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    loaded = subprocess.run(command, env={"LD_DEBUG": "files"}, check=True, **options).stderr
    assert not re.search("vips|poppler|sndfile|soxr", loaded)
    result = subprocess.run([*command, "--image", write_image(tmp_path / "a.png")], check=False, **options)
    assert result.returncode == 1 and "libexec/gemlet/gemlet-decode" in result.stderr


def test_a_library_that_cannot_be_loaded_is_not_blamed_on_the_file(refusal, tmp_path):
    saved(tmp_path / "libsoxr.so.0", b"")
    message = refusal("--image", write_image(tmp_path / "a.png"), env={"LD_LIBRARY_PATH": tmp_path})
    assert "libsoxr.so.0" in message and "damaged" not in message


def test_what_the_model_cannot_take(refusal, tiny, tmp_path):
    image = ["--image", write_image(tmp_path / "a.png")]
    assert "no audio tower" in refusal("--audio", write_wav(tmp_path / "a.wav"), model=tiny("moe"))
    assert "no vision tower" in refusal(*image, model=tiny("moe", towers="none"))
    assert "multiple of 48" in refusal(*image, "--image-size", "100x100", status=2)
    assert "vendor's runtime" in refusal(*image, "--vision-model", saved(tmp_path / "tower.axmodel", b"?"))
