"""The `gemlet` command, which is the same program as outside Python."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "gemlet", ["gemlet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
