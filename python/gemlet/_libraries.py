"""Turns the loader's complaint about a system library into the package to install."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# The names of the libraries' own packages change with their versions, but each of these always brings one in.
PACKAGES = {
    "edit": "libedit-dev",
    "fmt": "libfmt-dev",
    "icudata": "libicu-dev",
    "icuuc": "libicu-dev",
    "kissfft-float": "libkissfft-dev",
    "simdjson": "libsimdjson-dev",
    "utf8proc": "libutf8proc-dev",
    "z": "zlib1g-dev",
}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError) as error:
        found = re.search(r"\blib([\w-]+)\.so[\d.]*(?=: cannot open)", str(error))
        if not found or found[1] not in PACKAGES:
            raise
        raise ImportError(
            f"gemlet needs the system library {found[0]}. On Debian or Ubuntu: sudo apt install {PACKAGES[found[1]]}"
        ) from error
