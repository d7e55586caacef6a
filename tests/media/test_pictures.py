"""Files to pixels, against Pillow's decoders and the resizing of transformers."""

import io
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

from tools.fixtures.media import read_video, write_image, write_video

ORIENTATION = 0x112


def resized(pixels, tokens):
    import torch
    from transformers import Gemma4ImageProcessor

    processor = Gemma4ImageProcessor()
    image = torch.tensor(pixels).permute(2, 0, 1).contiguous()
    image = processor.aspect_ratio_preserving_resize(image, 16, 9 * tokens, 3, processor.resample)
    return {"pixels": image.permute(1, 2, 0).numpy()}


def noise(width, height, channels=3):
    return np.random.default_rng(width).integers(0, 256, (height, width, channels), dtype=np.uint8)


def upright(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))).convert("RGB"))


@pytest.fixture
def picture(tmp_path):
    """Of a size that needs no resizing."""
    return Image.open(write_image(tmp_path / "source.png")).copy()


@pytest.mark.parametrize(
    ("width", "height", "tokens"),
    [
        (1920, 1080, 280),
        (64, 64, 280),
        (641, 479, 70),
        (333, 1001, 140),
        (500, 336, 70),
        (1, 1, 70),
        (9000, 7, 70),
        (3, 400, 70),
        (700, 500, 1120),
    ],
)
def test_resizing_gives_the_bytes_of_torchvision(probe, remembered, tmp_path, width, height, tokens):
    pixels = noise(width, height)
    Image.fromarray(pixels).save(tmp_path / "a.png", compress_level=0)
    assert np.array_equal(*probe("image", tmp_path / "a.png", tokens), remembered(resized, pixels, tokens)["pixels"])


@pytest.mark.parametrize(
    ("kind", "orientation"), [*(("JPEG", code) for code in range(1, 9)), ("PNG", 8), ("WEBP", 6), ("TIFF", 7)]
)
def test_orientation_comes_before_resizing(probe, remembered, tmp_path, kind, orientation):
    exif, path = Image.Exif(), tmp_path / "photo"
    exif[ORIENTATION], exif.endian = orientation, "<>"[orientation % 2]
    Image.fromarray(noise(640, 480)).save(path, kind, exif=exif)
    assert upright(path).shape[:2] == ((640, 480) if orientation > 4 else (480, 640))
    assert np.array_equal(*probe("image", path), remembered(resized, upright(path), 70)["pixels"])


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"subsampling": 0, "restart_marker_rows": 1}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "RGBA", {}),
        ("PNG", "LA", {}),
        ("PNG", "1", {}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {"lossless": True, "method": 0}),
        ("WEBP", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (480, 336))]}),
        ("GIF", "P", {"save_all": True, "append_images": [Image.new("P", (480, 336))]}),
        ("BMP", "RGB", {}),
        ("TIFF", "RGBA", {"compression": "tiff_lzw"}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value,
)
def test_formats_are_known_by_content_and_read_as_pillow_does(probe, picture, tmp_path, kind, mode, options):
    image, path = picture.convert(mode), tmp_path / "-misnamed: it's.txt"
    if mode.endswith("A"):
        image.putalpha(picture.getchannel("G"))
    if mode == "CMYK":
        image = Image.merge(mode, [*picture.split(), picture.convert("L")])
    image.save(path, kind, **options)
    assert np.array_equal(*probe("image", path), upright(path))


def test_png_of_sixteen_bits_or_interlaced(probe, picture, ffmpeg, tmp_path):
    grey = np.asarray(picture.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "grey.png")
    assert np.array_equal(*probe("image", tmp_path / "grey.png"), np.dstack([grey] * 3))
    interlaced = ffmpeg("a.png", "-i", tmp_path / "source.png", "-pix_fmt", "rgba64be", "-flags", "+ildct")
    assert b"\x10\x06\x00\x00\x01" in interlaced.read_bytes()[:29]
    assert np.array_equal(*probe("image", interlaced), upright(interlaced))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_large_photo_stays_within_its_estimate(run_probe, tmp_path, progressive):
    Image.new("RGB", (6000, 4000), "teal").save(tmp_path / "a.jpg", progressive=progressive)
    estimate, used = map(int, run_probe("image", tmp_path / "a.jpg", 280).stderr.split())
    assert used <= estimate < (90 if progressive else 12) << 20


def frames_of(arrays):
    return [int(second[0]) for second in arrays[::2]], np.stack(arrays[1::2])


@pytest.mark.parametrize(
    ("name", "count", "codec"),
    [
        ("a.mp4", 50, ["-c:v", "libx264", "-preset", "veryfast"]),
        ("a.webm", 30, ["-c:v", "libvpx", "-deadline", "realtime"]),
        ("a.avi", 3, ["-c:v", "mpeg4"]),
        ("a.gif", 9, []),
        ("sought.mp4", 610, ["-c:v", "libx264", "-preset", "ultrafast", "-bf", 2, "-g", 40]),
    ],
)
def test_a_video_gives_evenly_spaced_frames(probe, ffmpeg, name, count, codec):
    path = ffmpeg(name, "-f", "lavfi", "-i", "testsrc2=size=3360x48:rate=5", "-frames:v", count, *codec)
    every, rate = read_video(path)
    numbers = [index * count // min(count, 4) for index in range(min(count, 4))]
    seconds, frames = frames_of(probe("video", path))
    assert seconds == [int(number / rate) for number in numbers]
    assert np.array_equal(frames, every[numbers])


def test_a_seek_that_yields_nothing_leaves_the_other_frames_their_times(probe, ffmpeg, before_ffmpeg):
    path = ffmpeg("a.avi", "-f", "lavfi", "-i", "testsrc2=size=48x48:rate=10", "-frames:v", 800, "-c:v", "mpeg4")
    seconds, frames = frames_of(probe("video", path))
    before_ffmpeg('case "$*" in *"-ss 19."*) exit 0;; esac')
    fewer_seconds, fewer_frames = frames_of(probe("video", path))
    assert (seconds, fewer_seconds) == ([0, 20, 40, 60], [0, 40, 60])
    assert np.array_equal(fewer_frames, frames[[0, 2, 3]])


def test_a_video_from_a_phone_held_upright(probe, ffmpeg, tmp_path):
    stored = write_video(tmp_path / "a.mov", 1, width=480, height=336)
    try:
        turned = ffmpeg("b.mov", "-display_rotation", 90, "-i", stored, "-c", "copy")
    except subprocess.CalledProcessError:  # Before ffmpeg 6.
        turned = ffmpeg("b.mov", "-i", stored, "-c", "copy", "-metadata:s:v", "rotate=90")
    assert np.array_equal(frames_of(probe("video", turned))[1][0], np.rot90(read_video(stored)[0][0]))
