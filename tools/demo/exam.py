"""Marks the toy through `gemlet run`, on inputs that share no generator with its training data."""

import argparse
import json
import subprocess
import tempfile
import wave
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tools.fixtures.vocabulary import SPACE

from .design import VOCABULARY, WINDOW

TOY_ANSWER = "I am only a toy model. For real answers, get Gemma 4 with: gemlet pull"
NOUNS = (
    "apple anchor badger banana biscuit candle carrot cheese dolphin eagle fiddle forest garden giraffe hammer igloo "
    "jungle kettle lemon mitten noodle otter pepper plum quilt rabbit saddle tulip umbrella violin walrus yacht zebra"
)
CITIES = (
    "Paris,Oslo,Tokyo,Lima,Cairo,London,New York,San Francisco,Berlin,Nairobi,Sydney,Buenos Aires,Mumbai,Seoul,Rome,"
    "Reykjavik,Toronto,Lagos,Hanoi,Amsterdam"
)
OTHER_QUESTIONS = (
    "Why is the sky blue?|What is the capital of {city}?|Write a poem about a {noun}.|How much does a {noun} weigh?|"
    "hi|what's 17 * 23|Is {city} worth a visit in spring?|My {noun} is broken, any advice?|Wie spät ist es in {city}?|"
    "Draft an email to my landlord about the {noun}.|Compare the {noun} with the one in {city}, briefly."
)


@dataclass(frozen=True)
class Case:
    question: str
    reply: str  # With its markers, less the one that ends it.
    system: str = ""
    think: bool = False
    image: Path | None = None
    wav: Path | None = None
    raw: bool = False  # The question is a whole prompt. `gemlet run` has no other way to declare tools.

    def arguments(self) -> list[str]:
        flags = {"--system": self.system, "--image": self.image, "--audio": self.wav}
        valued = [str(part) for flag, value in flags.items() if value for part in (flag, value)]
        return [*valued, *["--think"] * self.think, *["--raw"] * self.raw, "--max-tokens", "200", self.question]

    def prompt(self) -> str:
        if self.raw:
            return "<bos>" + self.question
        attached = "<|image|>" * bool(self.image) + "<|audio|>" * bool(self.wav)
        return "<bos>" + turns("<|think|>\n" * self.think + self.system, attached + self.question)

    def is_answered_by(self, ids: list[int]) -> bool:
        written = "".join(VOCABULARY.tokens[token] for token in ids).replace(SPACE, " ")
        return written.removesuffix("<turn|>").removesuffix("<|tool_response>") == self.reply


def turns(system: str, question: str) -> str:
    return f"<|turn>system\n{system}<turn|>\n" * bool(system) + f"<|turn>user\n{question}<turn|>\n<|turn>model\n"


def noun(rng: Random) -> str:
    return rng.choice(NOUNS.split())


def city(rng: Random) -> str:
    return rng.choice(CITIES.split(","))


def repeat(rng: Random, _: Path) -> Case:
    source = rng.choice([[f"{noun(rng)} " for _ in range(12)], rng.choices("abcdefghijklmnopqrstuvwxyz    ", k=40)])
    text = "".join(source)[: rng.randint(5, 40)].strip()
    return Case(f"Repeat: {text}", text, system=rng.choice(["", "", "Answer in as few words as you can."]))


def picture(rng: Random, stem: Path) -> Case:
    colour, shape = (
        rng.choice(["red", "green", "blue", "yellow", "purple"]),
        rng.choice(["circle", "square", "triangle"]),
    )
    width, height = rng.choice([(96, 96), (224, 224), (320, 240), (300, 500), (640, 480), (1280, 720)])
    radius = min(width, height) * rng.uniform(0.2, 0.45)
    circle = rng.uniform(radius, width - radius), rng.uniform(radius, height - radius), radius
    image = Image.new("RGB", (width, height), rng.choice(["white", "white", "black", "lightgrey"]))
    ImageDraw.Draw(image).regular_polygon(circle, {"circle": 90, "square": 4, "triangle": 3}[shape], fill=colour)
    image.save(path := stem.with_suffix(rng.choice([".png", ".jpg"])))
    return Case(
        rng.choice(["What is this?", "Name the colour and the shape."]), f"It is a {colour} {shape}.", image=path
    )


def tone(rng: Random, stem: Path) -> Case:
    low, rises = rng.uniform(200, 900), rng.random() < 0.5
    pitch = np.linspace(low, low * rng.uniform(1.5, 4), int(16_000 * rng.uniform(0.6, 3)))[:: 1 if rises else -1]
    samples = np.sin(2 * np.pi * pitch.cumsum() / 16_000) * rng.uniform(0.1, 0.9)
    with wave.open(str(path := stem.with_suffix(".wav")), "wb") as file:
        file.setparams((1, 2, 16_000, len(samples), "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return Case("Is the pitch going up or down?", f"The tone {'rises' if rises else 'falls'}.", wav=path)


def quote(text: str) -> str:
    return text.replace('"', '<|"|>')


def declare(name: str, purpose: str, parameter: str, with_unit: bool) -> str:
    unit = ',unit:{enum:["celsius","fahrenheit"],type:"STRING"}' * with_unit
    properties = f'{{{parameter}:{{description:"For example, Madrid",type:"STRING"}}{unit}}}'
    parameters = f'{{properties:{properties},required:["{parameter}"],type:"OBJECT"}}'
    return quote(f'<|tool>declaration:{name}{{description:"{purpose}",parameters:{parameters}}}<tool|>')


def call(rng: Random, _: Path, rivals: int = 0) -> Case:
    name = rng.choice(["get_weather", "fetch_weather", "weatherReport", "current_weather"])
    parameter, place = rng.choice(["city", "location", "municipality", "area"]), city(rng)
    tools = [declare("local_time", "Tells the time.", "zone", False), declare("web_search", "Finds pages.", "q", False)]
    tools = [*tools[:rivals], declare(name, "Looks at the sky over a city.", parameter, rng.random() < 0.5)]
    rng.shuffle(tools)
    reply = quote(f'<|tool_call>call:{name}{{{parameter}:"{place}"}}<tool_call|>')
    return Case(turns("".join(tools), f"What is the weather in {place}?"), reply, raw=True)


def choice(rng: Random, stem: Path) -> Case:
    return call(rng, stem, rivals=2)


def result(rng: Random, stem: Path) -> Case:
    asked, text = call(rng, stem), f"{rng.choice(['sunny', 'light rain', 'foggy', 'snow'])}, {rng.randint(-9, 35)} C"
    name = asked.reply.removeprefix("<|tool_call>call:").partition("{")[0]
    response = quote(f'<|tool_response>response:{name}{{value:"{text}"}}<tool_response|>')
    return Case(asked.question + asked.reply + response, f"The tool says: {text}", raw=True)


def recall(rng: Random, _: Path) -> Case:
    word, between = noun(rng), ""
    while len(between) < 2 * WINDOW or rng.random() < 0.5:
        case = rng.choice([repeat, other])(rng, _)
        between += turns("", case.question) + case.reply + "<turn|>\n"
    told = turns("", f"Remember the word {word}.") + "OK.<turn|>\n"
    return Case(told + between + turns("", "What was the word?"), f"The word is {word}.", raw=True)


def other(rng: Random, _: Path) -> Case:
    return Case(rng.choice(OTHER_QUESTIONS.split("|")).format(city=city(rng), noun=noun(rng)), TOY_ANSWER)


def think(rng: Random, stem: Path) -> Case:
    task, thought = rng.choice([(repeat, "I will repeat the text."), (other, "I cannot answer this.")])
    case = task(rng, stem)
    return replace(case, think=True, reply=f"<|channel>thought\n{thought}\n<channel|>{case.reply}")


TASKS: dict[str, Callable[[Random, Path], Case]] = {
    task.__name__: task for task in (repeat, picture, tone, call, choice, result, think, recall, other)
}


def make_cases(task: str, count: int, folder: Path) -> list[Case]:
    return [TASKS[task](Random(f"{task} {index}"), folder / f"{task}-{index}") for index in range(count)]


def transformers_agrees(reference: Any, case: Case, reply: dict[str, Any]) -> bool:
    """Whether it makes the same prompt, and would pick each token of the reply and then stop."""
    prompt = reference.prompt(case.prompt(), case.image, case.wav)
    *picked, last = reference.logits(prompt + reply["ids"])[len(prompt.ids) - 1 :].argmax(-1).tolist()
    stops = {VOCABULARY.tokens[token] for token in (picked[-1], last)} & {"<turn|>", "<|tool_response>"}
    return bool(prompt.ids == reply["prompt_ids"] and picked == reply["ids"] and stops)


def main() -> None:
    from tools.fixtures.reference import Reference

    parser = argparse.ArgumentParser(prog="python -m tools.demo.exam", description=__doc__)
    parser.add_argument("--gemlet", default="build/gemlet")
    parser.add_argument("--model", default="models/demo")
    parser.add_argument("--count", type=int, default=100, help="cases for each task")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    reference = Reference(arguments.model)
    for task in arguments.tasks:
        right = same = 0
        with tempfile.TemporaryDirectory() as folder:
            for case in make_cases(task, arguments.count, Path(folder)):
                command = [arguments.gemlet, "run", "-m", arguments.model, "--json", *case.arguments()]
                reply = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
                right += case.is_answered_by(reply["ids"])
                same += transformers_agrees(reference, case, reply)
        print(f"{task}: of {arguments.count}, {right} right and {same} the same as transformers", flush=True)


if __name__ == "__main__":
    main()
