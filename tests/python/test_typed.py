"""Pydantic's classes as schemas, and functions as tools."""

import dataclasses
import datetime
import enum
import functools
import json
import pickle
import subprocess
import sys
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator


class Unit(enum.Enum):
    CELSIUS = "celsius"
    KELVIN = "kelvin"


class Stop(BaseModel):
    day: datetime.date
    unit: Unit


class Trip(BaseModel):
    city: Literal["Oslo", "Rome"] = Field(alias="the city")
    nights: int = Field(ge=1, le=9)
    stops: list[Stop] = Field(min_length=1, max_length=2)


def get_weather(city: str) -> str:
    """Get the weather in a city"""
    return f"rain in {city}"


@pytest.fixture(scope="module")
def model(package, tiny):
    with package.Model(tiny("edge"), device="cpu", threads=1) as opened:
        yield opened


def asked_to_call(package, model, function, arguments):
    """A reply to a request that had this tool, as if the model had written these arguments."""
    reply = model.generate("Hi", tools=[function], max_tokens=0)
    reply.tool_calls.append(package.ToolCall("a", function.__name__, arguments))
    return reply


@pytest.mark.parametrize("seed", range(5))
def test_random_weights_fill_a_class(model, seed):
    reply = model.generate("Hi", schema=Trip, temperature=1, seed=seed, max_tokens=600)
    assert reply.parsed == Trip.model_validate(json.loads(reply.text))
    assert isinstance(reply.parsed.stops[0].day, datetime.date)
    assert pickle.loads(pickle.dumps(reply)).parsed == reply.parsed
    assert json.loads(json.dumps(dataclasses.asdict(reply)))["text"] == reply.text


def test_other_types_and_other_ways_of_asking(model):
    @dataclasses.dataclass
    class Point:
        x: Literal[3]

    two = Annotated[list[Point], Field(min_length=2, max_length=2)]
    assert model.stream("Hi", schema=two, seed=1).reply.parsed == [Point(3), Point(3)]
    assert [type(reply.parsed) for reply in model.batch(["a", "b"], schema=Unit, seed=1)] == [Unit, Unit]
    assert model.generate("Hi", schema={"const": [7]}, seed=1).parsed == [7]


def test_an_answer_that_cannot_be_parsed_keeps_its_text(package, model):
    class Never(BaseModel):
        n: Literal[1]

        @field_validator("n")
        @classmethod
        def refuse(cls, _):
            raise ValueError("not today")

    reply = model.generate("Hi", schema=Never, seed=1)
    assert json.loads(reply.text) == {"n": 1}
    with pytest.raises(package.ParseError, match="not today"):
        _ = reply.parsed
    with pytest.raises(package.ParseError, match="'length'"):
        _ = model.generate("Hi", schema=Annotated[int, Field(ge=10**9)], max_tokens=2, seed=1).parsed


def test_a_function_is_declared_called_and_answered(toy):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    while (reply := toy.chat(messages, tools=[get_weather])).tool_calls:
        messages += [reply.message, *reply.call_tools()]
    assert reply.text == "The tool says: rain in Paris"


def test_a_signature_gives_the_prompt_of_its_declaration(model):
    class Station:
        def forecast(self, city: "str", unit: Unit, *, days: Annotated[int, Field(description="How far")] = 1):
            """Tell the weather.

            It may be wrong.

            Args:
                city: Where
                unit: Of temperature

            Returns:
                The weather.
            """

    properties = {
        "city": {"type": "string", "description": "Where"},
        "unit": {"type": "string", "enum": ["celsius", "kelvin"], "description": "Of temperature"},
        "days": {"type": "integer", "description": "How far", "default": 1},
    }
    by_hand = {"name": "forecast", "description": "Tell the weather.\n\nIt may be wrong."}
    by_hand["parameters"] = {"type": "object", "properties": properties, "required": ["city", "unit"]}
    found, expected = (
        model.detokenize(model.generate("Hi", tools=[tool], max_tokens=0).prompt_ids)
        for tool in (Station().forecast, by_hand)
    )
    assert found == expected


def test_arguments_and_results_have_their_types(package, model):
    def plan(stop: Stop, nights: Annotated[int, Field(gt=0)] = 2):
        return {"type": "text", "until": stop.day + datetime.timedelta(nights), "unit": stop.unit}

    stop = {"day": "2026-02-27", "unit": "kelvin"}
    [message] = asked_to_call(package, model, plan, {"stop": stop}).call_tools()
    assert (message["role"], message["tool_call_id"]) == ("tool", "a")
    assert json.loads(message["content"]) == {"type": "text", "until": "2026-03-01", "unit": "kelvin"}
    [message] = asked_to_call(package, model, plan, {"stop": stop, "nights": 0}).call_tools()
    assert "nights: Input should be greater than 0" in message["content"]

    def look():
        return ["The screen:", package.Image(np.zeros((48, 48, 3), np.uint8), tokens=70)]

    reply = asked_to_call(package, model, look, {})
    prompt = model.chat([reply.message, *reply.call_tools()], max_tokens=0).prompt_ids
    assert prompt.count(*model.tokenize("<|image>")) == 1

    def broken():
        Stop()

    with pytest.raises(ValidationError):
        asked_to_call(package, model, broken, {}).call_tools()


def test_what_cannot_be_a_schema_or_a_tool_is_named(package, model):
    def by_position(city, /): ...
    def of_an_array(values: np.ndarray): ...
    async def later(): ...

    for settings, words in [
        ({"schema": np.ndarray}, "has no JSON Schema"),
        ({"schema": Stop(day="2026-01-01", unit="kelvin")}, "has no JSON Schema"),
        ({"tools": [by_position]}, "city of by_position"),
        ({"tools": [of_an_array]}, "the tool of_an_array has no JSON Schema"),
        ({"tools": [later]}, "async"),
        ({"tools": [lambda: 1]}, "has a name"),
        ({"tools": [functools.partial(get_weather)]}, "has a name"),
        ({"tools": ["get_weather"]}, "has a name"),
    ]:
        with pytest.raises(package.UsageError, match=words):
            model.generate("Hi", max_tokens=0, **settings)
    reply = model.generate("Hi", tools=[{"name": "other"}], tool_choice="other", seed=1, max_tokens=50)
    with pytest.raises(package.UsageError, match="other was not given as a function"):
        reply.call_tools()


def test_all_else_works_without_pydantic(environment):
    script = """
import sys
sys.modules.update(pydantic=None, pydantic_core=None, docstring_parser=None)
import gemlet
model = gemlet.Model("demo", device="cpu", threads=1)
print(model.generate("Hi", schema={"const": 7}, tools=[{"name": "a"}], tool_choice="none").parsed)
try:
    model.generate("Hi", schema=int)
except ModuleNotFoundError as error:
    print(error)
"""
    seven, advice = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
    assert seven == "7" and 'pip install "gemlet[pydantic]"' in advice
