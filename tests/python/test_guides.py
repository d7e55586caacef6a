"""Follows the manual's guides word for word, with small models in place of the ones that they name."""

import json
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
from PIL import Image

from tests.server.running import Server
from tests.support.manual import ROOT, blocks, shell

EXTRACTING, SEARCHING = "docs/extracting.md", ("docs/embeddings.md", "Search your documents")


@pytest.fixture
def follow(gemlet, environment, tiny_embedding, tmp_path, monkeypatch):
    """`follow(code, language)` is its output. A folder that has a model's name is opened in place of that model."""
    monkeypatch.chdir(tmp_path)
    Path("e2b").symlink_to(ROOT / "models" / "demo")
    Path("embeddinggemma").symlink_to(tiny_embedding)
    variables = environment | {"PATH": f"{gemlet.path.parent}:{environment['PATH']}", "HF_HUB_OFFLINE": "1"}

    def run(code, language):
        if language == "sh":
            return shell(code, env=variables)
        return shell(f"'{sys.executable}' -", input=code, env=variables | {"no_proxy": "127.0.0.1"})

    return run


@pytest.fixture
def check_invoice(follow):
    [schema] = blocks(EXTRACTING, "json")
    Path("invoice.schema.json").write_text(schema)
    page = Image.new("RGB", (300, 400), "white")
    page.save("invoice.pdf", save_all=True, append_images=[page])
    return lambda text: jsonschema.validate(json.loads(text), json.loads(schema))


def test_json_from_one_pdf(follow, check_invoice):
    [command] = blocks(EXTRACTING, "sh")
    follow(command, "sh")
    check_invoice(Path("invoice.json").read_text())


def test_json_from_a_folder_of_pdfs(follow, check_invoice):
    Path("invoices").mkdir()
    names = [shutil.copy("invoice.pdf", f"invoices/{name}.pdf") for name in "ab"]
    [code] = blocks(EXTRACTING, "python", "A folder of documents")
    answers = dict(line.split(" ", 1) for line in follow(code, "python").splitlines())
    assert sorted(answers) == names
    for answer in answers.values():
        check_invoice(answer)


def test_json_from_a_pdf_through_the_server(gemlet, follow, check_invoice, tmp_path):
    [code] = blocks(EXTRACTING, "python", "Through the server")
    with Server(gemlet, "demo", [], tmp_path / "log") as server:
        check_invoice(follow(code.replace("http://127.0.0.1:8080", server.url), "python"))


def test_a_search_of_stored_vectors_finds_what_rank_does(follow):
    Path("notes").mkdir()
    Path("notes/a.txt").write_bytes(b"the first\r\nof these\r\n\r\nand the second\r\n")
    Path("notes/b.txt").write_text("for a third\n\n\nit is in the last one\n")
    page, section = SEARCHING
    rank, store, ask = blocks(page, "sh", section)
    [search] = blocks(page, "python", section)

    ranked = [line.split("\t") for line in follow(rank, "sh").splitlines()]
    assert Path("passages.txt").read_text().splitlines()[:2] == [
        "notes/a.txt: the first of these",
        "notes/a.txt: and the second",
    ]
    follow(store, "sh")
    found = [line.split("\t") for line in follow(search, "python").splitlines()]
    assert len(found) == 3
    assert [text for _, text in found] == [text for _, text in ranked]
    assert [float(score) for score, _ in found] == pytest.approx([float(score) for score, _ in ranked], abs=2e-3)
    assert "toy" in follow(ask, "sh")
