"""Pictures and sounds in a prompt. An array gives the same result as a lossless file of its values."""

import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from gemlet import _native
from gemlet._errors import UsageError

File = str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Image:
    """A path, a file's bytes, a Pillow image, or an array: `[height, width]` or with 1 to 4 channels last.

    A PDF or a TIFF file gives each of its pages. An array holds uint8, or floats from 0 to 1.
    `tokens` is 70, 140, 280, 560 or 1120; `size` is (height, width).
    """

    source: Any
    tokens: int | None = None
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class Audio:
    """A path, a file's bytes, or an array, `[samples]` or `[samples, channels]`, of int16 or floats from -1 to 1."""

    source: File | npt.ArrayLike
    rate: int = 16000


@dataclass(frozen=True)
class Video:
    """A path or a file's bytes. `tokens` is the budget for each frame."""

    source: File
    tokens: int | None = None


@dataclass(frozen=True)
class Embeddings:
    """Finished soft tokens, `[tokens, hidden_size]`, from an encoder of your own. `kind` is "image" or "audio"."""

    values: npt.ArrayLike
    kind: str = "image"


def is_pillow_image(value: object) -> bool:
    return any(kind.__module__ == "PIL.Image" for kind in type(value).__mro__)


def is_media(value: object) -> bool:
    return isinstance(value, Image | Audio | Video | Embeddings) or is_pillow_image(value)


def file_of(image: Any) -> bytes:
    """The current frame of a Pillow image, with its transparency, its depth and its colour profile."""
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(image)
    if upright.mode == "I" and 255 < np.asarray(upright).max() < 1 << 16:  # As Pillow opens some 16-bit files.
        upright = upright.convert("I;16")
    file = io.BytesIO()
    if upright.mode in ("CMYK", "F", "I", "I;16L", "LAB"):
        upright.save(file, "TIFF", compression="raw")
    else:
        if upright.mode not in ("1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA"):
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
        upright.save(file, "PNG", compress_level=0)
    return file.getvalue()


def pixels_of(source: npt.ArrayLike) -> npt.NDArray[np.uint8]:
    array = np.asarray(source)
    array = array[:, :, None] if array.ndim == 2 else array
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or array.size == 0:
        raise UsageError(f"a picture is [height, width] or [height, width, 1 to 4 channels], not {list(array.shape)}")
    if array.dtype.kind == "f" and np.all((array >= 0) & (array <= 1)):
        array = np.round(array * 255).astype(np.uint8)
    if array.dtype != np.uint8:
        raise UsageError(f"a picture holds uint8, or floats from 0 to 1; this one holds other {array.dtype} values")
    return array


def samples_of(source: npt.ArrayLike, rate: int) -> npt.NDArray[np.float32]:
    samples = np.asarray(source)
    samples = samples[:, None] if samples.ndim == 1 else samples
    if samples.ndim != 2 or not 1 <= samples.shape[1] <= 8:
        raise UsageError(f"a sound is [samples] or [samples, 1 to 8 channels], not {list(samples.shape)}")
    if samples.dtype != np.int16 and samples.dtype.kind != "f":
        raise UsageError(f"a sound holds int16 or floats, not {samples.dtype}")
    if not 0 < rate <= 1_000_000:
        raise UsageError(f"a sound cannot have {rate} samples a second")
    return np.asarray(samples / 32768 if samples.dtype == np.int16 else samples, np.float32)


def to_native(part: object, hidden_size: int) -> _native.Media:
    if is_pillow_image(part):
        part = Image(part)
    if isinstance(part, Embeddings):
        values = np.asarray(part.values, dtype=np.float32)
        if values.ndim < 2 or values.shape[-1] != hidden_size or values.size == 0:
            raise UsageError(f"embeddings for this model are [tokens, {hidden_size}], not {list(values.shape)}")
        if part.kind not in ("image", "audio"):
            raise UsageError(f'the kind of embeddings is "image" or "audio", not {part.kind!r}')
        media = _native.Media(_native.MediaKind[part.kind])
        media.set_embeddings(values.tobytes())
        return media
    if not isinstance(part, Image | Audio | Video):
        raise UsageError(f"a prompt holds text, Image, Audio, Video and Embeddings, not {type(part).__name__}")

    kinds = _native.MediaKind
    media = _native.Media(
        kinds.audio if isinstance(part, Audio) else kinds.image if isinstance(part, Image) else kinds.video
    )
    if isinstance(part.source, str | os.PathLike):
        media.path = part.source
    elif isinstance(part.source, bytes | bytearray | memoryview):
        media.set_bytes(bytes(part.source))
    elif isinstance(part, Audio):
        samples = samples_of(part.source, part.rate)
        media.set_bytes(samples.tobytes())
        media.set_sample_layout(part.rate, samples.shape[1])
    elif isinstance(part, Image) and is_pillow_image(part.source):
        media.set_bytes(file_of(part.source))
    elif isinstance(part, Image):
        pixels = pixels_of(part.source)
        media.set_bytes(pixels.tobytes())
        media.set_pixel_layout(*pixels.shape)
    else:
        raise UsageError("a video is a path or a file's bytes")
    if not isinstance(part, Audio):
        media.tokens = part.tokens or 0
    if isinstance(part, Image) and part.size:
        media.height, media.width = part.size
    return media
