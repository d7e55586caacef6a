"""Patterns, formats and the keywords that look at more than one place, against Python's own judges."""

import datetime
import ipaddress
import json
import random
import re
import unicodedata
import uuid
from collections import Counter

import pytest
from pydantic import TypeAdapter

from tests.text.grammar.judge import judge_for, parse
from tests.text.grammar.probe import QUOTE, spell
from tests.text.grammar.tangled_schemas import tangled_schema, tangled_value

both_notations = pytest.mark.parametrize("as_tool", [False, True], ids=["answer", "call"])


def allows(ask, schema, value, as_tool=False):
    return ask("write", schema, as_tool, text=spell(value, as_tool))["finished"]


def samples(ask, schema, as_tool=False, seeds=10):
    """Values written at random, none of which may come to a dead end."""
    outputs = [ask("sample", schema, as_tool, seed=seed, max_tokens=300, brief=seed % 4 > 0) for seed in range(seeds)]
    assert not any(output["looping"] for output in outputs), (schema, outputs)
    return [parse(output["json"]) for output in outputs if output["finished"]]


def as_argument(schema):
    return {"properties": {"v": schema}, "required": ["v"]}


@both_notations
def test_tangled_schemas_let_no_invalid_value_through(ask, as_tool):
    counts = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        schema = as_argument(tangled_schema(rng))
        judge = judge_for(schema)
        output = ask("sample", schema, as_tool, seed=seed, max_tokens=60, brief=True)
        if "refusal" in output:
            continue
        counts["dead ends"] += output["looping"]
        if output["finished"]:
            judge.validate(parse(output["json"]))
            counts["finished"] += 1
        for value in ({"v": tangled_value(rng)} for _ in range(6)):
            is_valid = judge.is_valid(value)
            is_allowed = allows(ask, schema, value, as_tool)
            assert is_valid or not is_allowed, (schema, value)
            counts["allowed" if is_allowed else "narrowed" if is_valid else "kept out"] += 1
    assert min(counts["finished"], counts["allowed"], counts["kept out"]) > 150, counts
    assert counts["dead ends"] <= 3, counts


DRAFTS = [f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 6, 7)]
DRAFTS += [f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")]


@pytest.mark.parametrize("draft", DRAFTS)
def test_nothing_rests_on_a_keyword_that_the_draft_lacks(ask, draft):
    cases = [
        {"prefixItems": [{"type": "null"}], "items": {"type": "integer"}},
        {"type": "array", "contains": {"type": "null"}, "minContains": 0},
        {"oneOf": [{"const": 1}, {"const": 2}]},
        {"not": {"dependencies": {"a": ["b"]}}},
        {"not": {"dependentRequired": {"a": ["b"]}}},
        {"type": "string", "nullable": True},
        *(tangled_schema(random.Random(seed)) for seed in range(40)),
    ]
    rng, allowed = random.Random(draft), 0
    for case in cases:
        schema = {"$schema": draft} | case
        judge = judge_for(schema)
        if not judge_for(judge.META_SCHEMA).is_valid(schema):
            continue
        for value in [None, 1, [], [None], {"a": 1}, *(tangled_value(rng) for _ in range(5))]:
            if ask("write", schema, False, text=spell(value, False)).get("finished"):
                judge.validate(value)
                allowed += 1
    assert allowed > 50


def random_regex(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["a", "b", " ", ".", "[^a]", "[a-b1]", r"\w", r"\D", r"\s", r"\x61"])
    first, second = random_regex(rng, depth - 1), random_regex(rng, depth - 1)
    repeat = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{1,}", "*?"])
    check = rng.choice(["^", "$", r"\b", r"\B", "(?<=a)", "(?<![ b])", f"(?={second})", f"(?!{second})"])
    return rng.choice([first + second, f"({first}|{second})", f"(?:{first}){repeat}", check + first, first + check])


def test_a_pattern_takes_just_what_python_matches(ask):
    matched = 0
    for seed in range(200):
        rng = random.Random(seed)
        pattern = rng.choice(["{}", "^{}$"]).format(random_regex(rng))
        schema = {"type": ["string", "null"], "pattern": pattern, "minLength": rng.randrange(3), "maxLength": 4}
        judge = judge_for(schema)
        for value in samples(ask, schema, seeds=2):
            judge.validate(value)
        for text in ("".join(rng.choices("aab 1", k=rng.randrange(6))) for _ in range(10)):
            is_disputed = r"\B" in pattern and not text  # ECMAScript finds one there, and Python does not.
            assert allows(ask, schema, text) in {judge.is_valid(text), judge.is_valid(text) and not is_disputed}, schema
            matched += judge.is_valid(text)
    assert matched > 200


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\d{4}-\d{2}-\d{2}$", ["2026-01-31"], ["next Tuesday", "2026-01-31\n", "٢٠٢٦-01-31"]),
        (r"^\B$|^-\B$", ["-"], [""]),
        (r"^\W\D\S$", ["-é日"], ["éa1", "-٢a", "-a\x85"]),  # Python's classes are wider than ECMAScript's.
        (r"^[\w\W][\D\d][^]\]$", ["é٢\n]"], ["é٢]"]),
        (r"^\p{Lu}\p{Letter}+$", ["Åse", "Ωμέγα"], ["åse", "A1"]),
        (r"^[\u00e9\ud83e\udd99\u{65E5}]+$", ["é🦙日"], ["e", "🦚"]),
        (r'^["\\\n]{3}[\w-.]{,$', ['"\\\n-{,'], ['"\\\t-{,']),
    ],
)
@both_notations
def test_patterns_are_over_characters(ask, as_tool, pattern, good, bad):
    schema = as_argument({"pattern": pattern})
    assert [text for text in good + bad if allows(ask, schema, {"v": text}, as_tool)] == good


@both_notations
def test_decomposed_text_is_taken_as_it_stands(ask, as_tool):
    name, word = (unicodedata.normalize("NFD", text) for text in ("clé", "café 한"))
    for rule in ({"const": word}, {"pattern": f"^{word}$"}, {"enum": [word], "minLength": 9, "maxLength": 9}):
        schema = {"properties": {name: rule}, "required": [name], "additionalProperties": False}
        assert samples(ask, schema, as_tool, seeds=2) == 2 * [{name: word}]


@pytest.mark.parametrize("pattern", [r"^\[[^]]*\]$", "^[]a]+$"])
def test_a_class_that_starts_with_a_bracket_is_refused(ask, pattern):
    assert "read differently" in ask("write", {"pattern": pattern}, False, text="")["refusal"]


FORMATS = {
    "date": (datetime.date.fromisoformat, ["2024-02-29", "2000-02-29"], ["1900-02-29", "2023-04-31", "0000-01-01"]),
    "time": (datetime.time.fromisoformat, ["23:59:59.25Z", "08:30:00-08:00"], ["24:00:00Z", "08:30:00"]),
    "date-time": (datetime.datetime.fromisoformat, ["2026-12-31T10:00:00+01:00"], ["2026-12-31"]),
    "uuid": (uuid.UUID, ["2eb8aa08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08"]),
    "ipv4": (ipaddress.IPv4Address, ["192.168.0.255"], ["1.2.3.256", "01.2.3.4"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "2001:db8::1", "::ffff:1.2.3.4"], ["1::2::3", "1:2:3:4:5:6:7"]),
    "hostname": (lambda name: name.encode("idna"), ["www.example.com", "a-1"], ["-a", "a..b", "a" * 64]),
    "regex": (re.compile, [r"^(\d{3}|[a-z_]+)\.x?$"], ["(a", "a**"]),
    "email": (None, ["o'neil+x@mail.example.org"], ["a@b", "a..b@example.org"]),
    "uri": (None, ["https://u@example.org:80/a%20b?q=1#top", "urn:isbn:1"], ["/a", "http://a b", "http://a/%zz"]),
    "uri-reference": (None, ["../a?b", "#top", ""], ["\\a", "#a#b"]),
    "duration": (None, ["P1Y2M3DT4H", "PT90S", "P2W"], ["P", "PT1D", "P1S"]),
    "json-pointer": (None, ["", "/a~1b/0"], ["a", "/~"]),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_formats(ask, name):
    read, good, bad = FORMATS[name]
    schema = {"type": "string", "format": name}
    assert [text for text in good + bad if allows(ask, schema, text)] == good
    written = samples(ask, schema)
    assert written
    for text in written:
        (read or judge_for(schema).validate)(text)


@pytest.mark.parametrize("kind", [datetime.datetime, set[int], dict[uuid.UUID, datetime.date]], ids=str)
def test_pydantic_reads_its_own_types(ask, kind):
    adapter = TypeAdapter(kind)
    schema = adapter.json_schema(mode="serialization")
    written = samples(ask, schema)
    assert written
    for value in written:
        judge_for(schema).validate(value)
        adapter.validate_json(json.dumps(value))


POINT = {"properties": {"x": {"enum": [0, 1]}, "y": {"enum": [0, 1]}}, "required": ["x", "y"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"items": {"enum": ["a", "ab", 1, None]}, "uniqueItems": True, "minItems": 4},
        {"items": {"type": "integer", "minimum": 8, "maximum": 12}, "uniqueItems": True, "minItems": 5},
        {"items": {"pattern": '^[a"é]b?$'}, "uniqueItems": True, "minItems": 6},
        {"items": POINT, "uniqueItems": True, "minItems": 2, "maxItems": 2},
        {"items": {"enum": [0, 1, 2]}, "allOf": [{"contains": {"const": n}} for n in (1, 2)], "maxItems": 2},
        {"type": "object", "propertyNames": {"enum": ["a", "ab", "a:b"]}, "minProperties": 3},
        {"properties": {"a": {"const": 0}}, "patternProperties": {"^[ab]1?$": {"enum": [0, 1]}}, "minProperties": 4}
        | {"additionalProperties": False},
    ],
)
@both_notations
def test_a_small_supply_of_values_is_used_up_without_a_dead_end(ask, as_tool, schema):
    schema = as_argument(schema)
    written = samples(ask, schema, as_tool)
    assert len(written) >= 5
    for value in written:
        judge_for(schema).validate(value)


HELD = {
    "properties": {
        "word": {"pattern": r"^[\p{L} ]{3,9}$"},
        "safe": {"pattern": "^(?!.*password).*$"},
        "counted": {"pattern": "^(?!.*(admin|é)).{1,12}$"},
        "mail": {"type": "string", "format": "email"},
        "tags": {"items": {"type": "string", "maxLength": 3}, "uniqueItems": True},
    },
    "patternProperties": {"^[a-z]{1,3}$": {}},
}


@pytest.mark.parametrize(
    ("as_tool", "text"),
    [
        (False, text)
        for text in ['{"word":"a', '{"safe":"a pa', '{"counted":"ab', '{"mail":"a@b', '{"tags":["the","', '{"the":1,"']
    ]
    + [(True, "call:f" + text) for text in ["{the:1,", "{word:" + QUOTE]],
)
def test_a_mask_under_a_pattern_has_just_the_tokens_that_fit(ask, as_tool, text):
    assert ask("wrong_masks", HELD, as_tool, text=text) == []
