"""Times the masks for a real vocabulary: python -m tests.text.grammar.time_masks MODEL"""

import statistics
import sys

from tests.text.grammar.probe import ROOT, spell, start_probe
from tests.text.grammar.random_schemas import schema_and_value

ROUNDS = 3  # The best of these counts for each token, which leaves out other programs' turns on the core.


def report(ask, title, cases, as_tool):
    times = []
    for schema, value in cases:
        rounds = [ask("time", schema, as_tool, text=spell(value, as_tool)) for _ in range(ROUNDS)]
        times += map(min, *rounds)
    print(f"{title}, {'call' if as_tool else 'answer'}: mean {statistics.mean(times):.0f} µs, most {max(times):.0f} µs")


def main():
    source = {"text": (ROOT / "src" / "text" / "guide.cpp").read_text()}
    options = [{"properties": {"text": {"type": "string", "maxLength": 99}, f"key{n}": {}}} for n in range(1000)]
    with start_probe(sys.argv[1]) as ask:
        for as_tool in (False, True):
            report(ask, "200 seeded schemas", [schema_and_value(seed, as_tool) for seed in range(200)], as_tool)
            report(ask, "A source file in a string", [({"type": "object"}, source)], as_tool)
            report(ask, "1,000 undecided alternatives", [({"anyOf": options}, {"text": "Still open."})], as_tool)


if __name__ == "__main__":
    main()
