"""Constrained decoding against the jsonschema package and Pydantic, on Gemma 4's vocabulary."""

import enum
import json
import random
from typing import Annotated, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from tests.text.grammar.judge import parse
from tests.text.grammar.probe import QUOTE, spell
from tests.text.grammar.random_schemas import SCALARS, schema_and_value

both_notations = pytest.mark.parametrize("as_tool", [False, True], ids=["answer", "call"])


def damaged(value, rng):
    """`value` with one part changed."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        copy, place = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.2:
            del copy[place]
        else:
            copy[place] = damaged(value[place], rng)
        return copy
    if type(value) in (int, float, str, list) and rng.random() < 0.7:
        return value * rng.choice([0, 2, 3])
    return rng.choice(SCALARS)


@both_notations
def test_random_tokens_finish_and_validate(ask, as_tool):
    finished = 0
    for seed in range(200):
        schema, _ = schema_and_value(seed, as_tool)
        output = ask("sample", schema, as_tool, seed=seed, max_tokens=2000)
        if output["finished"]:
            Draft202012Validator(schema).validate(parse(output["json"]))
            finished += 1
    assert finished >= 190


@both_notations
def test_valid_values_pass_and_invalid_ones_do_not(ask, as_tool):
    refused = 0
    for seed in range(200):
        schema, value = schema_and_value(seed, as_tool)
        validator, rng = Draft202012Validator(schema), random.Random(seed)
        validator.validate(value)
        style = rng.choice([{}, {"indent": 2}, {"indent": 4}, {"indent": "\t"}, {"separators": (",", ":")}])
        output = ask("write", schema, as_tool, text=spell(value, as_tool, **style))
        assert output["finished"], (schema, value)
        assert parse(output["json"]) == value

        for wrong in (damaged(value, rng) for _ in range(4)):
            if not validator.is_valid(wrong):
                assert not ask("write", schema, as_tool, text=spell(wrong, as_tool))["finished"], (schema, wrong)
                refused += 1
    assert refused > 400


SHORT = {"type": "string", "minLength": 2, "maxLength": 4}
OPEN = {"properties": {"s": {"anyOf": [SHORT, {"const": "interesting"}]}}, "additionalProperties": True}


@pytest.mark.parametrize(
    ("as_tool", "text"),
    [(False, text) for text in ["{", '{"', '{"s":"i', '{"t":"', '{"t":[1']]
    + [(True, "call:f" + text) for text in ["{", "{s", "{s:" + QUOTE, "{t:" + QUOTE, "{t:"]],
)
def test_a_mask_has_just_the_tokens_that_fit(ask, as_tool, text):
    assert ask("wrong_masks", OPEN, as_tool, text=text) == []


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 10


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(default=9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = Field(default=1, gt=0, lt=120.5)


class Owner(BaseModel):
    name: str = Field(min_length=1, max_length=12, description="In full")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=2)
    home: tuple[float, float]
    size: Size = Size.SMALL
    scores: dict[str, int] = Field(default={}, max_length=0)
    heir: "Owner | None" = None


@both_notations
def test_pydantic_takes_back_what_its_schema_allows(ask, as_tool):
    schema = Owner.model_json_schema()
    for seed in range(20):
        output = ask("sample", schema, as_tool, seed=seed, max_tokens=5000)
        Owner.model_validate_json(output["json"], strict=True)

    owner = Owner(name="Åse", pets=[Dog(kind="dog", weight=7.5)], home=(59.9, -1e-07))
    value = owner.model_copy(update={"heir": owner}).model_dump(mode="json")
    assert ask("write", schema, as_tool, text=spell(value, as_tool))["finished"]


@pytest.mark.slow
def test_random_weights_finish_and_validate(gemlet, tiny, tmp_path):
    path, finished = tmp_path / "schema.json", 0
    for seed in range(200):
        schema, _ = schema_and_value(seed, as_tool=False)
        path.write_text(json.dumps(schema))
        result = gemlet("run", "-m", tiny("edge"), "--schema", path, "--seed", seed, "--threads", 1, "Go")
        if result.returncode == 0:
            Draft202012Validator(schema).validate(parse(result.stdout))
            finished += 1
    assert finished >= 190


def test_an_answer_that_is_cut_short_says_so(gemlet, tiny, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text('{"type": "array", "items": {"const": 0}, "minItems": 1000}')
    result = gemlet("run", "-m", tiny("edge"), "--schema", path, "--max-tokens", 20, "--json", "Go")
    assert (result.returncode, "--max-tokens" in result.stderr) == (1, True), result.stderr
    reply = json.loads(result.stdout)
    assert (reply["text"][0], reply["finish_reason"]) == ("[", "length")
