"""Fails a run of tests that skipped what it should have run. It reads the JUnit reports of pytest and GoogleTest.

python -m tools.skips FOLDER [EXCUSE ...]
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

# What a machine may lack, and the reasons that tests give for it.
EXCUSES = {
    "debian": r"releases are made on Debian 12",
    "shared": r"needs the folder \.\./shared",
    "cgroup": r"needs root and a memory cgroup",
    "gpu": r"NVIDIA driver|no CUDA back end",
    "instructions": r"kernels cannot run here",
    "hub": r"huggingface_hub cannot reach",
    "micromamba": r"needs micromamba",
    "nvcc": r"needs nvcc",
    "ollama": r"needs the program ollama",
}


def report_variables(folder: Path) -> dict[str, str]:
    """The environment in which either framework writes its report into the folder."""
    return {"GTEST_OUTPUT": f"xml:{folder}/", "PYTEST_ADDOPTS": f"--junitxml={folder}/pytest.xml"}


def reason_to_skip(case: ElementTree.Element) -> str | None:
    if (skipped := case.find("skipped")) is not None:
        return " ".join(skipped.get("message", "").split())
    return "it is disabled" if case.get("status") == "notrun" else None


def complaints(folder: Path, excuses: Iterable[str] = ()) -> list[str]:
    allowed = [re.compile(EXCUSES[name]) for name in excuses]
    reports = sorted(folder.glob("*.xml"))
    found = [] if reports else [f"there are no reports in {folder}"]
    for report in reports:
        reasons = Counter(map(reason_to_skip, ElementTree.parse(report).iter("testcase")))
        if reasons.pop(None, 0) == 0:
            found.append(f"{report.stem} ran no test")
        found += [
            f"{report.stem} skipped {count}: {reason}"
            for reason, count in reasons.items()
            if not any(pattern.search(str(reason)) for pattern in allowed)
        ]
    return found


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= EXCUSES.keys():
        sys.exit(f"{__doc__}\nThe excuses are {', '.join(EXCUSES)}.")
    sys.exit("\n".join(complaints(Path(sys.argv[1]), sys.argv[2:])) or None)
