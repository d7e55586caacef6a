import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[2]

# The first worker to meet the middle row is killed, with part of its batch done. Later the model fails in both.
JOB = """
import json, os, signal, sys
from pathlib import Path
import ray, gemlet.ray

folder = Path(sys.argv[1])
words = [a + b + "x" for a in "abcdefgh" for b in "abcdefghijkl"]

def prompt(row):
    (folder / f"worker-{os.getpid()}").touch()
    if row["id"] == 48 and not (folder / "killed").exists():
        (folder / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if row["id"] == 70 and not (folder / "touched").exists():
        (folder / "touched").touch()
        (folder / "demo" / "model.safetensors").touch()
    if row["id"] == 5:
        raise KeyError("no such column")
    return {7: "x" * 5000, 9: None}.get(row["id"], "Repeat: " + row["word"])

ray.init(num_cpus=3, include_dashboard=False, object_store_memory=100 << 20, log_to_driver=False)
rows = ray.data.from_items([{"id": i, "word": word} for i, word in enumerate(words)], override_num_blocks=12)
settings = {"workers": 2, "batch_size": 4, "machine": {"context": 4096}, "max_tokens": 20}
answers = gemlet.ray.generate(rows, folder / "demo", prompt=prompt, **settings)
(folder / "rows.json").write_text(json.dumps(answers.take_all()))
"""

EMBEDDING_JOB = """
import sys, ray, gemlet.ray

ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, log_to_driver=False)
texts = {3: "1" * 600, 4: "1" * 700, 20: None}
rows = [{"id": i, "text": texts.get(i, f"Row {i % 3}")} for i in range(30)]
rows = ray.data.from_items(rows, override_num_blocks=2)
settings = {"task": "document", "dimensions": 32, "batch_size": 15, "machine": {"context": 512}}
gemlet.ray.embed(rows, sys.argv[1], **settings).write_parquet(sys.argv[2])
"""


@pytest.fixture
def ray_environment(environment):
    return environment | {
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def test_every_row_comes_once_though_some_are_bad_and_workers_fail(ray_environment, toy, tmp_path):
    shutil.copytree(ROOT / "models" / "demo", tmp_path / "demo")
    subprocess.run([sys.executable, "-c", JOB, tmp_path], env=ray_environment, check=True, timeout=600)
    rows = sorted(json.loads((tmp_path / "rows.json").read_text()), key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(96))
    assert (tmp_path / "killed").exists() and (tmp_path / "touched").exists()
    assert len(list(tmp_path.glob("worker-*"))) >= 2

    errors = {row["id"]: row["error"].partition(":")[0] for row in rows if row["error"]}
    assert errors == {5: "KeyError", 7: "ContextError", 9: "UsageError"}
    good = [row for row in rows if not row["error"]]
    expected = toy.batch(["Repeat: " + row["word"] for row in good], max_tokens=20)
    assert [row["response"] for row in good] == [reply.text for reply in expected]


def test_every_good_row_gets_its_vector(ray_environment, tiny_embedding, reference, tmp_path):
    import pyarrow.parquet

    command = [sys.executable, "-c", EMBEDDING_JOB, tiny_embedding, tmp_path / "out"]
    subprocess.run(command, env=ray_environment, check=True, timeout=600)
    rows = pyarrow.parquet.read_table(tmp_path / "out").sort_by("id").to_pylist()
    assert [row["id"] for row in rows] == list(range(30))
    errors = {row["id"]: (row["error"].partition(":")[0], row["embedding"]) for row in rows if row["error"]}
    assert errors == {3: ("ContextError", None), 4: ("ContextError", None), 20: ("UsageError", None)}
    expected = reference(tiny_embedding).embed([f"Row {i}" for i in range(3)], "document", 32)
    for row in rows:
        if not row["error"]:
            assert np.linalg.norm(expected - row["embedding"], axis=1).argmin() == row["id"] % 3
            assert expected[row["id"] % 3] @ row["embedding"] > 0.999


def test_a_fault_of_the_model_fails_the_task_and_a_rows_own_does_not(package, tiny_embedding, tmp_path):
    import pyarrow

    from gemlet.ray import ChatWorker

    folder = shutil.copytree(ROOT / "models" / "demo", tmp_path / "demo")

    def errors(model, prompt):
        worker = ChatWorker(model, {"device": "cpu", "threads": 1}, lambda _: prompt, "response", {"max_tokens": 1})
        return worker(pyarrow.table({"id": [0]}))["error"].to_pylist()

    assert errors(folder, [package.Image(tmp_path / "absent.png")])[0].startswith("FileError")
    with pytest.raises(package.UsageError, match="embedding model"):
        errors(tiny_embedding, "Hi")
    (folder / "processor_config.json").write_text("{")
    assert errors(folder, "Hi") == [None]
    with pytest.raises(package.ModelError, match="processor_config"):
        errors(folder, [package.Image(ROOT / "docs" / "chat.png")])
    (folder / "model.safetensors").write_bytes(b"")
    with pytest.raises(package.ModelError, match="empty"):
        errors(folder, "Hi")


def test_the_example(ray_environment, tmp_path):
    import pyarrow.parquet

    words = ["cat", "dog", "bird"]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"prompt": f"Repeat: {word}"}) + "\n" for word in words))
    command = [sys.executable, ROOT / "examples" / "ray_job.py", "demo", tmp_path / "in.jsonl", tmp_path / "out"]
    subprocess.run(command, env=ray_environment, check=True, timeout=600)
    assert sorted(pyarrow.parquet.read_table(tmp_path / "out")["response"].to_pylist()) == sorted(words)
