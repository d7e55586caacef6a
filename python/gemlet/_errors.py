from gemlet._native import ErrorKind


class Error(Exception):
    """Anything that gemlet refuses or fails to do. The message names the cause."""

    options: tuple[str, ...] = ()  # Those that the message blames or advises changing, such as "context".


class UsageError(Error, ValueError):
    """The call makes no sense."""


class ContextError(Error):
    """The prompt does not fit the context."""


class ParseError(Error, ValueError):
    """An answer is incomplete, or its schema's own validators refuse it."""


class MediaError(Error):
    """A picture or a sound is damaged, too large, or of a kind that the model cannot take."""


class ModelError(Error):
    """A checkpoint is damaged, incomplete, or of a kind that gemlet does not read."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class NetworkError(Error, ConnectionError):
    """A download failed."""


class BudgetError(Error):
    """The model, or this request, does not fit the memory."""


class DeviceError(Error):
    """The device or instruction set cannot be used."""


CLASSES = {
    ErrorKind.usage: UsageError,
    ErrorKind.context: ContextError,
    ErrorKind.media: MediaError,
    ErrorKind.model: ModelError,
    ErrorKind.numeric: ModelError,
    ErrorKind.io: FileError,
    ErrorKind.network: NetworkError,
    ErrorKind.memory: BudgetError,
    ErrorKind.device: DeviceError,
}


def error_for(kind: ErrorKind, message: bytes, options: list[str]) -> Error:
    error = CLASSES.get(kind, Error)(message.decode(errors="replace"))
    error.options = tuple(options)
    return error
