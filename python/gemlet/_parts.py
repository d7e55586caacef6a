"""The parts of a message's content in OpenAI's forms, as text and media."""

import base64
import codecs
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gemlet import _media
from gemlet._errors import UsageError

TOKENS_BY_DETAIL = {"auto": None, "low": 70, "high": 560, "original": 1120}
TEXT_TYPES = ("text", "input_text", "output_text")
IMAGE_TYPES = ("image_url", "input_image", "computer_screenshot")
AUDIO_TYPES = ("input_audio", "audio_url")
FILE_TYPES = ("file", "input_file")
PART_TYPES = (*TEXT_TYPES, *IMAGE_TYPES, *AUDIO_TYPES, *FILE_TYPES, "refusal", "video_url")
DOCUMENT_SIGNATURES = (b"%PDF-", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # PDF, TIFF and BigTIFF.


@dataclass(frozen=True)
class Document:
    """The text of an attached file, which makes a paragraph of its own."""

    text: str


def inline_bytes(data: object, name: str) -> bytes:
    """The file in a data: URL, or in bare base64."""
    try:
        if isinstance(data, str):
            encoded = data.partition(";base64,")[2] if data.startswith("data:") else data
            if decoded := base64.b64decode("".join(encoded.split()), validate=True):
                return decoded
    except ValueError:
        pass
    raise UsageError(f"{name} must hold the file itself, in base64; for a path, use gemlet.Image, Audio or Video")


def tokens_for(details: Mapping[str, Any]) -> int | None:
    if (detail := details.get("detail") or "auto") not in list(TOKENS_BY_DETAIL):
        raise UsageError(f"detail is one of {', '.join(TOKENS_BY_DETAIL)}, not {detail!r}")
    return TOKENS_BY_DETAIL[detail]


def document_of(data: bytes) -> Document:
    is_utf32 = data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE))
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-32" if is_utf32 else "utf-16" if is_utf16 else "utf-8-sig")
        if "\0" not in text:
            return Document("\n".join(line.rstrip("\r") for line in text.split("\n" if "\n" in text else "\r")))
    except UnicodeDecodeError:
        pass
    raise UsageError("a file must be a PDF, text in UTF-8 or marked UTF-16, or a data: URL of an image, audio or video")


def file_of(details: Mapping[str, Any]) -> object:
    url: Any = details.get("file_data") or details.get("file_url")
    data = inline_bytes(url, "file_data")
    if url.startswith("data:audio/"):
        return _media.Audio(data)
    if url.startswith("data:video/"):
        return _media.Video(data, tokens_for(details))
    if url.startswith(("data:image/", "data:application/pdf")) or data.startswith(DOCUMENT_SIGNATURES):
        return _media.Image(data, tokens_for(details))
    return document_of(data)


def part_of(part: object) -> object:
    """Text, a `Document` or one of the media, for a part that may be a dictionary."""
    if not isinstance(part, Mapping):
        return part
    kind = part.get("type")
    if kind not in PART_TYPES:
        raise UsageError(f"a part cannot have the type {kind!r}; give text, or a gemlet.Image, Audio or Video")
    if kind in TEXT_TYPES:
        return part.get("text")
    if kind == "refusal":
        return part.get("refusal") or ""
    if kind in FILE_TYPES:
        return file_of(part["file"] if isinstance(part.get("file"), Mapping) else part)

    # The URL is either the member itself or, with the detail, inside it.
    key = "image_url" if kind in IMAGE_TYPES else "audio_url" if "audio_url" in part else kind
    details = part[key] if isinstance(part.get(key), Mapping) else {"url": part.get(key), "detail": part.get("detail")}
    data = inline_bytes(details.get("data" if key == "input_audio" else "url"), key)
    if kind in IMAGE_TYPES:
        return _media.Image(data, tokens_for(details))
    return _media.Audio(data) if kind in AUDIO_TYPES else _media.Video(data)


def ollama_image(image: object) -> object:
    """Ollama's client takes a path, a file's bytes, or those in base64."""
    if isinstance(image, str) and not os.path.exists(image):  # noqa: PTH110 - Path raises on a long name.
        try:
            return _media.Image(inline_bytes(image, "images"))
        except UsageError:
            pass  # The engine will say that there is no such file.
    return image if isinstance(image, _media.Image) else _media.Image(image)
