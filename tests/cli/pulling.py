"""What the tests of downloads share."""

from pathlib import Path


def pull(gemlet, *arguments, **options):
    result = gemlet("pull", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.removesuffix("\n"))


def assert_fails(result, *words):
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    for word in words:
        assert word in result.stderr
