"""The manual's links lead somewhere, and the flags in its examples exist."""

import functools
import re

import pytest

from tests.support.manual import ROOT, blocks

PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


def prose(path):
    return re.sub(r"^```.*?^```$", "", path.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link within the repository."""
    path = ROOT / page
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(path)):
        yield (path.parent / name).resolve() if name else path, anchor


def anchors(path):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {ROOT / page for page in PAGES[1:]} - {path for path, _ in links("README.md")} == set()


def test_the_flags_of_the_examples_are_in_the_help(gemlet):
    flags_of = functools.cache(lambda command: re.findall(r"--[\w-]+", gemlet(command, "--help").stdout))
    used = [
        (page, command, flag)
        for page in PAGES
        for block in blocks(page, "sh")
        for command, rest in re.findall(r"\bgemlet ([a-z]+) ([^|#&)\n]*)", block.replace("\\\n", " "))
        for flag in re.findall(r" (--[\w-]+)", " " + re.sub(r'"[^"]*"', "", rest))
    ]
    assert len(used) > 50
    assert [(page, command, flag) for page, command, flag in used if flag not in flags_of(command)] == []
