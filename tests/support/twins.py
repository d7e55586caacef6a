"""A fine-tune that cannot be told from its source by its size, its time or the start of any tensor."""

import os

from tools.fixtures.folders import locate_weights
from tools.fixtures.tensors import byte_count


def patch(path, offset, size):
    """Flips the sign of each bfloat16 in a range, in place, and puts the file's time back."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        data = bytearray(file.read(size))
        data[1::2] = bytes(byte ^ 0x80 for byte in data[1::2])
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def tune(folder, tensor="language_model.layers.0.self_attn.o_proj.weight"):
    """Changes the second half of a tensor."""
    weights = locate_weights(folder)
    stored = next(weights[name] for name in weights if name.endswith(tensor))
    half = byte_count(stored.dtype, stored.shape) // 2
    patch(stored.path, stored.offset + half, half)
    return folder
