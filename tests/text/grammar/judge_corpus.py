"""Writes at random under published schemas, and has each finished reply judged.

    python -m tests.text.grammar.judge_corpus MODEL FILE...

A file is one schema, or a list of cases from the JSON Schema Test Suite, whose values are then tried too. It needs
jsonschema[format]: a judge that cannot check a format takes any text for one, which misleads it under `oneOf`.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from tests.text.grammar.judge import judge_for, parse
from tests.text.grammar.probe import spell, start_probe

SEEDS = 10
MAX_TOKENS = 1000


def replies(ask, case):
    """Pairs of an outcome and a text."""
    for seed in range(SEEDS):
        output = ask("sample", case["schema"], False, seed=seed, max_tokens=MAX_TOKENS, brief=True)
        if "refusal" in output:
            yield "schemas refused", output["refusal"]
            return
        if not output["finished"]:
            yield "replies stopped for repetition" if output["looping"] else "replies out of tokens", output["json"]
            continue
        try:
            is_valid = judge_for(case["schema"]).is_valid(parse(output["json"]))
            yield "replies valid" if is_valid else "replies INVALID", output["json"]
        except re.error:
            yield "replies under a pattern that Python lacks", output["json"]

    for test in case.get("tests", []):
        text = spell(test["data"], False)
        is_written = ask("write", case["schema"], False, text=text)["finished"]
        yield f"{'valid' if test['valid'] else 'invalid'} values {'allowed' if is_written else 'kept out'}", text


def main():
    if "hostname" not in judge_for({}).format_checker.checkers:
        sys.exit("install jsonschema[format], so that every format is checked")
    counts = Counter()
    with start_probe(sys.argv[1]) as ask:
        for path in map(Path, sys.argv[2:]):
            content = json.loads(path.read_text())
            for case in content if isinstance(content, list) else [{"schema": content}]:
                counts["schemas"] += 1
                for outcome, text in replies(ask, case):
                    counts[outcome] += 1
                    if outcome not in ("replies valid", "valid values allowed", "invalid values kept out"):
                        print(f"{outcome}: {path.name} {case.get('description', '')}: {text[-200:]!r}")
    for outcome, count in sorted(counts.items()):
        print(f"{count:6} {outcome}")


if __name__ == "__main__":
    main()
