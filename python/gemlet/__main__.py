"""The `gemlet` command, which is the same program as outside Python."""

import ctypes
import os
import sys
from pathlib import Path

from gemlet._libraries import explained


def main() -> None:
    if sys.platform == "linux":
        try:
            with explained():
                ctypes.CDLL("libedit.so.2")  # The one library that the program needs and the module does not.
        except ImportError as error:
            sys.exit(str(error))
    os.execv(Path(__file__).parent / "bin" / "gemlet", ["gemlet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
