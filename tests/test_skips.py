"""A run that skips its tests does not pass for one that ran them."""

import os
import subprocess
import sys

import pytest

from tools import skips


@pytest.mark.parametrize(
    ("bodies", "expected"),
    [
        (["pass", "pytest.skip('needs the folder ../shared')"], []),
        (
            ["pass", "pytest.skip('needs chromium')", "pytest.skip('needs chromium')"],
            ["pytest skipped 2: needs chromium"],
        ),
        (["pytest.skip('needs the folder ../shared')"], ["pytest ran no test"]),
    ],
)
def test_reports_of_pytest(tmp_path, bodies, expected):
    tests = "".join(f"def test_{index}(): {body}\n" for index, body in enumerate(bodies))
    (tmp_path / "test_some.py").write_text(f"import pytest\n{tests}")
    env = os.environ | skips.report_variables(tmp_path) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=env, capture_output=True, check=True)
    assert skips.complaints(tmp_path, ["shared"]) == expected


def test_no_report_is_a_complaint(tmp_path):
    assert skips.complaints(tmp_path) == [f"there are no reports in {tmp_path}"]


def test_gpu_check_fails_without_a_gpu(gemlet, pytestconfig):
    command = [sys.executable, "-m", "tools.gpu_check", "--build", gemlet.path.parent, "ops"]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=pytestconfig.rootpath, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "ops: FAILED" in result.stdout
    assert "backend_test ran no test" in result.stderr
