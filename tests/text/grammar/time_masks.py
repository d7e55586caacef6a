"""Times the masks for a real vocabulary: python -m tests.text.grammar.time_masks MODEL"""

import statistics
import sys

from tests.text.grammar.probe import ROOT, spell, start_probe
from tests.text.grammar.random_schemas import schema_and_value

ROUNDS = 3  # The best of these counts for each token, as other programs disturb the core's caches.

PROSE = "The quick brown fox, aged 12, jumps over the lazy dog. " * 3
PATTERNS = {
    r"^\d{4}-\d{2}-\d{2}$": "2026-01-31",
    r"^[a-z0-9]+(-[a-z0-9]+)*$": "three-days-in-oslo",
    r"^[A-Z][a-z]+( [A-Z][a-z]+)*$": "Ada King Lovelace",
    r"^[\p{L} '-]{1,40}$": "Åse Müller-O'Neil",
    r"^\S+@\S+$": "ada@example.org",
    r"^(?=.*\d)(?=.*[A-Z]).{8,20}$": "Correct horse 42",
    r"^[^<>]{1,200}$": PROSE,
    r"lazy": PROSE,
}
FORMATS = {"date-time": "2026-01-31T10:00:00Z", "email": "ada@example.org", "uri": "https://example.org/docs?page=2"}
BANS = [r"^(?!.*password).*$", r"^[^qé]*$", r"^(?!.*(admin|root|test)).*$", r"^(?!.*password).{1,200}$"]
HELD = {
    "Strings under 8 patterns": [({"pattern": pattern}, value) for pattern, value in PATTERNS.items()],
    "Strings under 4 patterns that ban words": [({"pattern": ban}, PROSE.replace("q", "k")) for ban in BANS],
    "Strings in 3 formats": [({"type": "string", "format": name}, value) for name, value in FORMATS.items()],
    "100 unique strings": [({"items": {"type": "string"}, "uniqueItems": True}, [f"tag {n}" for n in range(100)])],
}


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
            for kind, cases in HELD.items():
                report(ask, kind, [({"properties": {"v": rule}}, {"v": value}) for rule, value in cases], as_tool)
            report(ask, "1,000 undecided alternatives", [({"anyOf": options}, {"text": "Still open."})], as_tool)


if __name__ == "__main__":
    main()
