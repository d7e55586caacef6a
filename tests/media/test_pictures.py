"""Files to pixels, against Pillow's decoders and the resizing of transformers."""

import base64
import io
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageOps, PngImagePlugin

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


def upright(path, ground="white"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, ground), image).convert("RGB"))


def difference(found, expected):
    return np.abs(found.astype(int) - np.asarray(expected)).mean()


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
        ("PPM", "RGB", {}),
        ("TIFF", "RGBA", {"compression": "tiff_lzw"}),
        ("TIFF", "RGBX", {}),
        ("TIFF", "CMYK", {}),
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "RGB", {"big_tiff": True}),
        ("TIFF", "F", {}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value,
)
def test_formats_are_known_by_content_and_read_as_pillow_does(probe, picture, tmp_path, kind, mode, options):
    image, path = (picture.convert("L") if mode == "F" else picture).convert(mode), tmp_path / "-misnamed: it's.txt"
    if mode[-1] in "AX":
        image = Image.merge(mode, [*image.split()[:-1], picture.getchannel("G")])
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


def tiff(path, size, tags, pieces):
    """Uncompressed, from its tags' values and its strips or tiles."""
    sizes = [len(piece) for piece in pieces]
    places = (324, 325) if 322 in tags else (273, 279)
    tags = tags | {256: [size[0]], 257: [size[1]], places[0]: np.cumsum([8, *sizes[:-1]]), places[1]: sizes}
    body, entries = b"".join(pieces), b""
    for tag, values in sorted(tags.items()):
        data = struct.pack(f"<{len(values)}I", *values)
        entries += struct.pack("<HHI", tag, 4, len(values)) + (struct.pack("<I", 8 + len(body)) if data[4:] else data)
        body += data
    path.write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(body)) + body + struct.pack("<H", len(tags)) + entries + bytes(4)
    )
    return path


def test_tiff_layouts_that_pillow_does_not_write(probe, picture, ffmpeg, tmp_path):
    rgb, path = np.asarray(picture), tmp_path / "a.tiff"

    def read(bits, photometric, channels, pieces, more=()):
        tags = {258: [bits] * channels, 262: [photometric], 277: [channels]} | dict(more)
        return probe("image", tiff(path, picture.size, tags, [piece.tobytes() for piece in pieces]))[0]

    tiles, tiled = rgb.reshape(7, 48, 10, 48, 3).swapaxes(1, 2).reshape(70, -1, 3), {322: [48], 323: [48]}
    assert np.array_equal(read(8, 2, 3, tiles, tiled), rgb)
    assert np.array_equal(read(8, 2, 3, tiles.transpose(2, 0, 1).reshape(210, -1), tiled | {284: [2]}), rgb)
    grey = rgb[:, :, 1] >> 4
    assert np.array_equal(read(4, 1, 1, [grey[:, ::2] << 4 | grey[:, 1::2]]), np.dstack([grey * 17] * 3))
    assert np.array_equal(read(16, 5, 4, [np.dstack([255 - rgb, 0 * grey]).astype("<u2") * 257]), rgb)
    halved = np.dstack([rgb // 2, np.full_like(grey, 128)]).astype("<u2") * 257  # Its alpha is multiplied in.
    assert difference(read(16, 2, 4, [halved], {338: [1]}), rgb // 2 + 127) < 1
    subsampled = ffmpeg("b.tiff", "-i", tmp_path / "source.png", "-pix_fmt", "yuv420p", "-compression_algo", "lzw")
    assert difference(*probe("image", subsampled), upright(subsampled)) < 1


@pytest.mark.parametrize(("kind", "options"), [("TIFF", {"compression": "jpeg"}), ("AVIF", {"speed": 10})])
def test_lossy_formats_upright(probe, picture, tmp_path, kind, options):
    exif = Image.Exif()
    exif[ORIENTATION] = 7
    picture.transpose(Image.TRANSVERSE).save(tmp_path / "a", kind, exif=exif, **options)
    assert difference(*probe("image", tmp_path / "a"), upright(tmp_path / "a")) < 3


def test_a_heic_photo(probe, tmp_path):
    """Pillow cannot write HEIC. libvips made this one of four squares: red, green, blue and white."""
    (tmp_path / "a").write_bytes(
        base64.b64decode(
            "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAUJtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAAA5w"
            "aXRtAAAAAAABAAAAImlsb2MAAAAAREAAAQABAAAAAAFmAAEAAAAAAAAAOgAAACNpaW5mAAAAAAABAAAAFWluZmUCAAAAAAEAAGh2YzEA"
            "AAAAwmlwcnAAAACkaXBjbwAAAHhodmNDAQNwAAAAAAAAAAAAHvAA/P34+AAADwMgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQCEA"
            "AQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqSSmubgQEDAgAAAMACAAAAwAIQCIAAQAHRAHBcrAiQAAAABRpc3BlAAAAAAAAAEAAAABA"
            "AAAAEHBpeGkAAAAAAwgICAAAABZpcG1hAAAAAAAAAAEAAQOBAoMAAABCbWRhdAAAADYoAa9Y+Q6SX//znd//lR6Q+xFmJLfhkq/6ZEn/"
            "sua5f/2UdsffO0P+8vvd+H70st+ERFd0tsA="
        )
    )
    [found] = probe("image", tmp_path / "a", "2x2")
    squares = Image.fromarray(np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8))
    assert difference(found, squares.resize((64, 64), Image.NEAREST).resize((2, 2), Image.BICUBIC)) < 3


def test_an_avif_is_turned_once_though_its_pixels_come_before_its_properties(probe, picture, tmp_path):
    exif, path = Image.Exif(), tmp_path / "a"
    exif[ORIENTATION] = 3
    picture.save(path, "AVIF", exif=exif, xmp=b'<rdf:Description tiff:Orientation="3"/>', speed=10)
    data = path.read_bytes()
    assert data[4:8] == b"ftyp" and data[28:32] in (b"MA1A", b"MA1B")
    path.write_bytes(b"\0\0\0\x18" + data[4:24] + b"\0\0\0\x08mdat" + data[32:])
    assert difference(*probe("image", path), picture.rotate(180)) < 3


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


@pytest.mark.parametrize("place", ["JPEG", "WEBP", "TIFF", "AVIF", "PNG", "after the pixels", "hexadecimal"])
def test_orientation_in_xmp_and_other_places(probe, picture, tmp_path, place):
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="3"/></x:xmpmeta>'
    exif, text, path = Image.Exif(), PngImagePlugin.PngInfo(), tmp_path / "a"
    exif[ORIENTATION] = 3
    if place == "PNG":
        text.add_itxt("XML:com.adobe.xmp", xmp)
    if place == "hexadecimal":
        text.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes()):8}\n{exif.tobytes().hex()}\n", zip=True)
    picture.save(path, place if place.isupper() else "PNG", xmp=xmp, tiffinfo={700: xmp}, pnginfo=text, speed=10)
    if place == "after the pixels":
        path.write_bytes(path.read_bytes()[:-12] + png_chunk(b"eXIf", exif.tobytes()[6:]) + png_chunk(b"IEND", b""))
    assert difference(*probe("image", path), upright(path)) < 3 < difference(upright(path), picture)


@pytest.mark.parametrize(
    ("kind", "inks", "ground"),
    [
        ("PNG", ["black", "black"], "white"),
        ("GIF", ["black", "red"], "white"),
        ("PNG", ["white", "white"], "black"),
        ("WEBP", ["deepskyblue", "white"], "black"),
        ("PNG", ["black", "white"], "gray"),
    ],
)
def test_marks_on_a_clear_ground_stay_visible(probe, tmp_path, kind, inks, ground):
    image = Image.new("RGBA", (480, 336))
    for line, ink in enumerate(inks):
        ImageDraw.Draw(image).text((20, 20 + 150 * line), "Total: 42", fill=ink, font_size=80)
    image.save(tmp_path / "a", kind, lossless=True)
    assert np.array_equal(*probe("image", tmp_path / "a"), upright(tmp_path / "a", ground))


@pytest.mark.parametrize(("darkest", "ground"), [(0, "white"), (255, "black")])
def test_a_picture_that_fades_in_is_laid_on_white_unless_most_of_it_would_vanish(probe, tmp_path, darkest, ground):
    alpha, shade = np.meshgrid(np.linspace(0, 255, 480), np.linspace(255, darkest, 336))
    Image.fromarray(np.dstack([shade, alpha]).astype(np.uint8)).save(tmp_path / "a.png")
    assert np.array_equal(*probe("image", tmp_path / "a.png"), upright(tmp_path / "a.png", ground))


def test_a_colour_profile_is_applied_unless_it_is_srgb_or_broken(probe, picture, tmp_path):
    def read(profile):
        picture.save(tmp_path / "a.png", icc_profile=profile)
        return probe("image", tmp_path / "a.png")[0]

    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert np.array_equal(read(srgb), picture)
    assert np.array_equal(read(srgb[:200]), picture)
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert difference(read(swapped), np.asarray(picture)[:, :, ::-1]) < 1


def test_a_jpeg_that_lacks_only_its_end_marker(probe, refused, picture, tmp_path):
    path = tmp_path / "a.jpg"
    picture.save(path)
    whole, expected = path.read_bytes(), upright(path)
    path.write_bytes(whole[:-2])
    assert np.array_equal(*probe("image", path), expected)
    for damaged in (whole[:-20], whole[:-500] + whole[-2:]):
        path.write_bytes(damaged)
        assert "damaged JPEG" in refused("image", path)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_large_photo_is_read_within_its_estimate(run_probe, tmp_path, progressive):
    """The decoder holds itself to the estimate."""
    Image.new("RGB", (6000, 4000), "teal").save(tmp_path / "a.jpg", progressive=progressive, subsampling=0)
    assert int(run_probe("image", tmp_path / "a.jpg", 280).stderr) < (180 if progressive else 42) << 20


def frames_of(arrays):
    return [int(second[0]) for second in arrays[::2]], np.stack(arrays[1::2])


@pytest.mark.parametrize(
    ("name", "count", "codec"),
    [
        ("a.mp4", 50, ["-c:v", "libx264", "-preset", "veryfast"]),
        ("a.webm", 30, ["-c:v", "libvpx", "-deadline", "realtime"]),
        ("a.avi", 3, ["-c:v", "mpeg4"]),
        ("a.gif", 9, []),
        ("a.apng", 5, []),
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


def test_light_and_dark_marks_show_in_a_video_with_alpha(probe, ffmpeg, tmp_path):
    image = Image.new("RGBA", (480, 336))
    image.paste("white", (0, 0, 50, 50))
    image.paste("black", (50, 50, 90, 90))
    image.save(tmp_path / "a.png")
    _, frames = frames_of(probe("video", ffmpeg("a.mov", "-i", tmp_path / "a.png", "-c:v", "png")))
    assert np.array_equal(frames[0], upright(tmp_path / "a.png", "gray"))


def test_a_video_from_a_phone_held_upright(probe, ffmpeg, tmp_path):
    stored = write_video(tmp_path / "a.mov", 1, width=480, height=336)
    try:
        turned = ffmpeg("b.mov", "-display_rotation", 90, "-i", stored, "-c", "copy")
    except subprocess.CalledProcessError:  # Before ffmpeg 6.
        turned = ffmpeg("b.mov", "-i", stored, "-c", "copy", "-metadata:s:v", "rotate=90")
    assert np.array_equal(frames_of(probe("video", turned))[1][0], np.rot90(read_video(stored)[0][0]))
