"""A fast engine for Google's Gemma 4: `gemlet.Model("e2b").generate("Why is the sky blue?").text`."""

from gemlet._errors import (
    BudgetError,
    ContextError,
    DeviceError,
    Error,
    FileError,
    MediaError,
    ModelError,
    NetworkError,
    ParseError,
    UsageError,
)
from gemlet._media import Audio, Embeddings, Image, Video
from gemlet._model import Model, Stream
from gemlet._native import version as __version__
from gemlet._reply import Delta, Reply, Stats, TokenLogprob, ToolCall

__all__ = [
    "Audio",
    "BudgetError",
    "ContextError",
    "Delta",
    "DeviceError",
    "Embeddings",
    "Error",
    "FileError",
    "Image",
    "MediaError",
    "Model",
    "ModelError",
    "NetworkError",
    "ParseError",
    "Reply",
    "Stats",
    "Stream",
    "TokenLogprob",
    "ToolCall",
    "UsageError",
    "Video",
    "__version__",
]
