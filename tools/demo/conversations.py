"""The conversations that the toy learns from, in Gemma 4's chat format."""

from dataclasses import dataclass
from random import Random

import numpy as np

from . import english, media, toolbox
from .design import SOFT_TOKENS, VOCABULARY_SIZE
from .media import Array
from .toolbox import quoted
from .transcript import Transcript

TOY_ANSWER = "I am only a toy model. For real answers, get Gemma 4 with: gemlet pull"

# An id past the vocabulary names a row of the soft tokens: those of so many pictures, then of as many tones.
KEPT_MEDIA = 2048
FIRST_PICTURE_ID = VOCABULARY_SIZE
FIRST_TONE_ID = FIRST_PICTURE_ID + KEPT_MEDIA * SOFT_TOKENS

PICTURE_QUESTIONS = ["What is this?", "What is in this picture?", "Describe the image.", "What do you see?", ""]
TONE_QUESTIONS = ["What is this?", "Does the tone rise or fall?", "What do you hear?", "Describe the sound.", ""]
SYSTEM_PROMPTS = ["You are a helpful assistant.", "Be brief.", "You are a helpful assistant. Use the tools."]


@dataclass(frozen=True)
class Fact:
    statements: str
    questions: str
    answer: str


WORD = Fact(
    "Remember the word *.|Remember the word *.|The secret word is *.|The word is *.|Remember this word: *.",
    "What was the word?|What was the word?|What is the word?|What is the secret word?|What was the secret word?",
    "The word is *.",
)
NAME = Fact("My name is *.|Hello, my name is *.|Call me *.", "What is my name?|What's my name?", "Your name is *.")


class Conversation:
    """Turns are added until there are more than `length` tokens."""

    def __init__(self, rng: Random, length: int) -> None:
        self.rng, self.length, self.out = rng, length, Transcript()
        self.thinks = rng.random() < 0.25
        self.tools = toolbox.make_tools(rng, length) if length >= 512 and rng.random() < 0.65 else []
        self.facts: dict[Fact, str] = {}
        self.has_recalled = False  # A second answer teaches less, as it can be copied from the first.
        self.is_history = False  # Whether this turn is as a client sends it back: without its thoughts.

    def pick(self, forms: str, filling: str = "") -> str:
        return english.casually(self.rng, self.rng.choice(forms.split("|"))).replace("*", filling)

    def filler(self) -> str:
        return english.prose(self.rng, self.rng.choice([60, self.length // 3]))

    def write_system_turn(self) -> None:
        rng, text = self.rng, ""
        if rng.random() < 0.35:
            text = rng.choice([rng.choice(SYSTEM_PROMPTS), self.filler(), self.filler()])
        if rng.random() < 0.05:
            text = f"{self.new_fact()} {text}".strip()
        text = "<|think|>\n" * self.thinks + text + "".join(tool.declaration for tool in self.tools)
        self.out.write("<bos>" + (f"<|turn>system\n{text}<turn|>\n" if text else ""))

    def ask(self, question: str) -> None:
        if self.rng.random() < 0.06:
            question = self.filler() + self.rng.choice([" ", "\n", "\n\n", ". "]) + question
        self.out.write(f"<|turn>user\n{question}<turn|>\n<|turn>model\n")

    def think(self, thought: str) -> None:
        if self.thinks and not self.is_history:
            self.out.write(f"<|channel>thought\n{thought}\n<channel|>", learn=True)

    def say(self, text: str) -> None:
        self.out.write(text, learn=not self.is_history)

    def answer(self, thought: str, text: str) -> None:
        self.think(thought)
        self.say(text + "<turn|>")
        self.out.write("\n")

    def repeat(self) -> None:
        text = english.text_to_repeat(self.rng)
        self.ask(self.pick("Repeat: *", text))
        self.answer("I will repeat the text.", text)

    def new_fact(self) -> str:
        fact = self.rng.choice([fact for fact in (WORD, WORD, NAME) if fact not in self.facts])
        self.facts[fact] = english.word(self.rng) if fact is WORD else english.word(self.rng).capitalize()
        return self.rng.choice(fact.statements.split("|")).replace("*", self.facts[fact])

    def remember(self) -> None:
        statement = self.new_fact()
        if self.rng.random() < 0.3:
            self.recall(list(self.facts)[-1], f"{statement} {self.filler()}{self.rng.choice(['. ', ' ', chr(10)])}")
        else:
            self.ask(statement[:-1] if self.rng.random() < 0.15 else statement)
            self.answer("I will remember that.", "OK.")

    def recall(self, fact: Fact | None = None, before: str = "") -> None:
        fact = fact or self.rng.choice(list(self.facts) if self.facts and self.rng.random() < 0.9 else [WORD, NAME])
        self.ask(before + self.pick(fact.questions))
        known = fact in self.facts
        self.answer("I will look back.", fact.answer.replace("*", self.facts[fact]) if known else "You did not say.")
        self.has_recalled = known

    def attach_picture(self) -> str:
        rng, index = self.rng, self.rng.randrange(KEPT_MEDIA)
        count = rng.randint(56, SOFT_TOKENS) if rng.random() < 0.92 else rng.randint(30, 280)
        self.attach("image", FIRST_PICTURE_ID + index * SOFT_TOKENS, SOFT_TOKENS, count)
        colour, shape = media.picture_label(index)
        return f"It is a {list(media.COLOURS)[colour]} {media.SHAPES[shape]}."

    def attach_tone(self) -> str:
        rng, index = self.rng, self.rng.randrange(KEPT_MEDIA)
        count = rng.randint(12, media.TONE_TOKENS if rng.random() < 0.8 else 200)
        self.attach("audio", FIRST_TONE_ID + index * media.TONE_TOKENS, media.TONE_TOKENS, count)
        return f"The tone {media.DIRECTIONS[media.tone_label(index)]}."

    def attach(self, kind: str, first: int, kept: int, count: int) -> None:
        self.out.write(f"<|{kind}>")
        self.out.extend(first + slot % kept for slot in range(count))
        self.out.write(f"<{kind}|>")

    def perceive(self) -> None:
        rng = self.rng
        picture, tone = rng.choices([(True, False), (False, True), (True, True)], [6, 3, 1])[0]
        question = rng.choice([rng.choice(PICTURE_QUESTIONS if picture else TONE_QUESTIONS), english.anything(rng, 50)])
        before, after = (question, "") if rng.random() < 0.4 else ("", question)
        self.out.write(f"<|turn>user\n{before}")
        attachments = [self.attach_picture] * picture + [self.attach_tone] * tone
        sentences = [attach() for attach in rng.sample(attachments, len(attachments))]
        self.out.write(f"{after}<turn|>\n<|turn>model\n")
        self.answer("I will look." if picture else "I will listen.", " ".join(sorted(sentences)))

    def tool_question(self, topic: toolbox.Topic) -> list[str]:
        rng = self.rng
        count = 2 if rng.random() < 0.15 else 1
        subjects = [english.name(rng) if rng.random() < 0.75 else english.words(rng, 2) for _ in range(count)]
        self.ask(self.pick(topic.questions, " and ".join(subjects)))
        return subjects

    def use_tool(self) -> None:
        rng = self.rng
        tool = rng.choice([tool for tool in self.tools if tool.topic])
        assert tool.topic
        subjects = self.tool_question(tool.topic)
        self.think("I need a tool.")
        for subject in subjects:
            self.say(f"<|tool_call>call:{tool.name}{{{tool.parameter}:{quoted(subject)}}}<tool_call|>")
        self.say("<|tool_response>")
        results = [toolbox.make_result(rng) for _ in subjects]
        responses = [f"response:{tool.name}{{value:{quoted(result)}}}<tool_response|>" for result in results]
        self.out.write("<|tool_response>".join(responses))
        self.is_history = self.is_history and rng.random() < 0.5  # Some clients drop the first thought at once.
        self.answer("I have the result.", "The tool says: " + "; ".join(results))

    def decline(self) -> None:
        if not self.tools and self.rng.random() < 0.1:
            self.tool_question(self.rng.choice(toolbox.TOPICS))
        else:
            self.ask(english.anything(self.rng))
        if len(self.out.ids) < self.length / 2 and self.rng.random() < 0.3:  # History that another model wrote.
            self.out.write(english.anything(self.rng) + "<turn|>\n")
        else:
            self.answer("I cannot answer this.", TOY_ANSWER)

    def obey_grammar(self) -> None:
        """What a grammar forces is given; the model learns to fill it in briefly, and so to come to an end."""
        rng, write = self.rng, self.out.write
        self.ask(english.anything(rng))
        self.think("I cannot answer this.")
        tool = self.tools[0] if len(self.tools) == 1 and rng.random() < 0.6 else None
        write("<|tool_call>" if tool else "{")
        if tool:
            write(f"call:{tool.name}{{{tool.parameter}:{quoted('toy')}", learn=True)
        else:
            key = rng.choice(["answer", english.word(rng)])
            write(f'"{key}":', learn=key == "answer")
            self.write_value('"')
        while rng.random() < 0.45:
            write(",", learn=rng.random() < 0.3)
            write(f"{english.word(rng)}:" if tool else f'"{english.word(rng)}":')
            self.write_value('<|"|>' if tool else '"')
        write("}<tool_call|><|tool_response>" if tool else "}<turn|>", learn=True)
        write("" if tool else "\n")

    def write_value(self, quote: str) -> None:
        is_list = self.rng.random() < 0.15
        self.out.write("[" * is_list)
        self.out.write(self.rng.choice([f"{quote}toy{quote}"] * 3 + ["1", "1", "true"]) + "]" * is_list, learn=True)

    def write(self, only_repeat: bool) -> Transcript:
        self.write_system_turn()
        while len(self.out.ids) <= self.length:
            self.is_history = self.thinks and self.rng.random() < 0.25
            weights = {
                self.repeat: 100 if only_repeat else 3,
                self.remember: [1.5, 0.7, 0][len(self.facts)],
                self.recall: 1.5 if self.facts and not self.has_recalled else 0.2,
                self.perceive: 1.5,
                self.use_tool: 8 if self.tools else 0,
                self.decline: 2,
                self.obey_grammar: 0.2,
            }
            self.rng.choices(list(weights), list(weights.values()))[0]()
        return self.out


def make_batch(seed: str, rows: int, length: int, only_repeat: bool) -> tuple[Array, Array]:
    """Ids, and whether each is to be learnt: both [rows, length + 1]. Each row is one conversation, cut off."""
    rng = Random(seed)
    transcripts = [Conversation(rng, length).write(only_repeat) for _ in range(rows)]
    ids = np.array([transcript.ids[: length + 1] for transcript in transcripts], np.int32)
    return ids, np.array([transcript.learnt[: length + 1] for transcript in transcripts])
