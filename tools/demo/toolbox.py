"""Made-up tools, declared as docs/prompts.md describes, and questions that call for them."""

import json
from dataclasses import dataclass
from random import Random

from . import english


@dataclass(frozen=True)
class Topic:
    keyword: str  # In the tool's name, where there are several tools.
    parameters: str
    questions: str


TOPICS = [
    Topic(
        "weather",
        "city city location location place town city_name",
        "What is the weather in *?|What is the weather in *?|What's the weather in *?|What's the weather like in *?|"
        "What is the weather like in *?|How is the weather in *?|Weather in *?|Tell me the weather in *.|"
        "Get the weather for *.|What is the weather in * today?",
    ),
    Topic("time", "city location zone timezone place", "What time is it in *?|What is the time in *?|Time in *?"),
    Topic("search", "query query q text term", "Search for *.|Search the web for *.|Look up *."),
]
OTHER_PARAMETERS = "unit units days limit format country date language verbose count path name id options tags".split()  # noqa: SIM905
DESCRIPTIONS = ["Get the current * for a given place.", "Get the *", "Returns the * in a city.", "*", "The * to use"]
TERSE = 10  # Characters in a description.


@dataclass(frozen=True)
class Tool:
    name: str
    parameter: str  # The one that is filled: the first that is required, or else the only one.
    topic: Topic | None
    declaration: str


def quoted(text: str) -> str:
    return f'<|"|>{text}<|"|>'


def quoted_list(texts: list[str]) -> str:
    return f"[{','.join(map(quoted, texts))}]"


def describe(rng: Random, subject: str, most: int) -> str:
    return rng.choice([rng.choice(DESCRIPTIONS).replace("*", subject), english.prose(rng, most), ""])


def schema(rng: Random, name: str, kind: str, most: int) -> str:
    description = describe(rng, name, most)
    entries = [f"description:{quoted(description)}"] if description else []
    if kind == "ENUM":
        entries.append(f"enum:{quoted_list([english.word(rng), english.word(rng)])}")
    if kind == "ARRAY":
        entries.append(f"items:{{type:{quoted('STRING')}}}")
    if rng.random() < 0.1:
        entries.append("nullable:true")
    if kind == "OBJECT":
        inner = english.word(rng)
        entries.append(f"properties:{{{inner}:{schema(rng, inner, 'STRING', most)}}}")
    return "{" + ",".join([*entries, f"type:{quoted('STRING' if kind == 'ENUM' else kind)}"]) + "}"


def tool_name(rng: Random, keyword: str) -> str:
    before = rng.choice([[], ["get"], ["get"], ["get", "current"], [english.word(rng)], [english.word(rng)]])
    parts = [*before, keyword, *[english.word(rng)] * (rng.random() < 0.2)]
    if rng.random() < 0.15:
        return parts[0] + "".join(part.capitalize() for part in parts[1:])
    return rng.choice("______-").join(parts)


def make_tool(rng: Random, topic: Topic | None, alone: bool, most: int) -> Tool:
    """`most` bounds the length of a description."""
    keyword = topic.keyword if topic and not (alone and rng.random() < 0.35) else english.word(rng)
    name = tool_name(rng, keyword)
    parameter = rng.choice((topic or rng.choice(TOPICS)).parameters.split())
    if rng.random() < 0.5:
        parameter = english.words(rng, rng.choice([1, 1, 2])).replace(" ", "_")
    other_count = rng.choice([0, 0, 0, 1] if most == TERSE else [0, 0, 1, 1, 2, 3])
    others = [rng.choice([rng.choice(OTHER_PARAMETERS), english.word(rng)]) for _ in range(other_count)]
    kinds = ["STRING", "ENUM", "ENUM", "INTEGER", "INTEGER", "NUMBER", "BOOLEAN", "ARRAY", "OBJECT"]
    properties = {other: rng.choice(kinds) for other in others} | {parameter: "STRING"}
    listed = ",".join(f"{key}:{schema(rng, key, properties[key], most)}" for key in sorted(properties))
    required = [parameter, *(other for other in others if other != parameter and rng.random() < 0.2)]
    requirement = f"required:{quoted_list(required)}," if others or rng.random() < 0.7 else ""
    parameters = f"{{properties:{{{listed}}},{requirement}type:{quoted('OBJECT')}}}"
    body = f"description:{quoted(describe(rng, keyword, most))},parameters:{parameters}"
    return Tool(name, parameter, topic, f"<|tool>declaration:{name}{{{body}}}<tool|>")


def make_tools(rng: Random, room: int) -> list[Tool]:
    """Tools whose declarations leave some of `room` tokens for a conversation."""
    is_terse = rng.random() < 0.4  # Many small tools give the most practice in choosing.
    count = rng.randint(2, min(6, room // 200)) if is_terse else rng.randint(1, max(1, room // 400))
    topics: list[Topic | None] = [TOPICS[0]] if rng.random() < 0.3 else [rng.choice(TOPICS)]
    topics += rng.sample([*(topic for topic in TOPICS if topic not in topics), *[None] * count], count - 1)
    rng.shuffle(topics)
    return [make_tool(rng, topic, count == 1, TERSE if is_terse else min(150, room // 12)) for topic in topics]


def make_result(rng: Random) -> str:
    word, number = english.word(rng), rng.randint(-20, 120)
    forms = [
        english.words(rng, 4),
        english.prose(rng, 70),
        english.letters(rng, english.PRINTABLE, 30),
        f"{word}, {number}{rng.choice([' C', 'C', '°C', '°F', ' degrees'])}",
        f"{number} degrees and {word}",
        f"{rng.randint(0, 23)}:{rng.randint(0, 59):02}",
        json.dumps({english.word(rng): number, english.word(rng): word}, separators=rng.choice([None, (",", ":")])),
    ]
    return rng.choice(forms)
