"""Commands and code from the text of the manual, so that tests run what a reader would."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(page, language, section=None):
    text = (ROOT / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def readme_commands(section=None):
    """Those of its blocks of shell, each on one line and without its comment."""
    lines = "".join(blocks("README.md", "sh", section)).replace("\\\n", " ").splitlines()
    return [" ".join(line.partition(" # ")[0].split()) for line in lines]


def shell(script, input="", **options):
    """Requires success, and returns stdout."""
    result = subprocess.run(
        ["bash", "-ec", script], input=input, capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout
