"""Text to fill conversations with: made-up words, questions, and the prose of Python's own help."""

import re
import string
from pydoc_data.topics import topics
from random import Random

PROSE = re.sub(r"\s+", " ", " ".join(topics[key] for key in sorted(topics)))
WORDS: list[str] = sorted(set(re.findall(r"\b[a-z]{2,12}\b", PROSE)))
LETTERS = string.ascii_lowercase
PRINTABLE = string.ascii_letters + string.digits + string.punctuation + " " * 8
FOREIGN = "äéñöüçßøå—’“”…🙂🦙 "

# In these, each * stands for a few words.
OPENINGS = (
    "Why is the *|Why do *|Why are *|How do I *|How does * work|How many *|How are you|What is *|What is the * of *|"
    "What is the * in *|What is a *|What are *|What was the *|What is my *|What can you do|What is your name|Who is *|"
    "Who are you|Who wrote *|Where is *|When did *|Which * is *|Is the *|Are you *|Can you *|Could you *|Do you *|"
    "Tell me a *|Tell me about *|Write a * about *|Write *|Explain *|Describe *|Summarize *|Translate * into *|List *|"
    "Give me *|Name a *|Count to *|Say *|Reply with *|Read *|Show me *|Please *|I *|I am *|My * is *|The * is *|Hello|"
    "Hi|Hey|Hello there|Hi, *|Good morning|Thanks|Thank you|Yes|No|OK|Go on|Help|Test|What is in this picture|*|* *"
)
QUESTIONS = OPENINGS.split("|")


def letters(rng: Random, alphabet: str, most: int) -> str:
    return "".join(rng.choices(alphabet, k=rng.randint(1, most))).strip() or "a"


def word(rng: Random) -> str:
    kind = rng.random()
    if kind < 0.4:
        return rng.choice(WORDS)
    if kind < 0.6:
        return letters(rng, LETTERS, 10)
    syllables = [rng.choice("bcdfghjklmnprstvwyz") + rng.choice("aeiou") for _ in range(rng.randint(1, 4))]
    syllables += syllables[-1:] * (rng.random() < 0.1)  # As in "banana", where one letter of context misleads.
    spelt = "".join(syllable + rng.choice(["", "", "", rng.choice(LETTERS)]) for syllable in syllables)
    return spelt[rng.random() < 0.25 :]


def words(rng: Random, most: int) -> str:
    return " ".join(word(rng) for _ in range(rng.randint(1, most)))


def name(rng: Random) -> str:
    return " ".join(word(rng).capitalize() for _ in range(rng.choice([1, 1, 1, 2])))


def prose(rng: Random, most: int) -> str:
    start = PROSE.index(" ", rng.randrange(len(PROSE) - most - 100)) + 1
    passage = PROSE[start : start + rng.randint(1, most)].strip()
    return passage.replace(". ", rng.choice([". ", ". ", ".\n", ".\n\n"])).capitalize()


def casually(rng: Random, sentence: str) -> str:
    """Sometimes without the capital or the full stop."""
    if rng.random() < 0.12:
        sentence = sentence[0].lower() + sentence[1:]
    return sentence[:-1] if sentence[-1] in ".?" and rng.random() < 0.15 else sentence


def anything(rng: Random, most: int = 80) -> str:
    kind = rng.random()
    if kind < 0.6:
        question = re.sub(r"\*", lambda _: rng.choice([words(rng, 3), name(rng), word(rng)]), rng.choice(QUESTIONS))
        return casually(rng, question + rng.choice("??..!"))
    if kind < 0.9:
        return prose(rng, most)
    script = "".join(map(chr, rng.sample(range(0xA1, rng.choice([0x800, 0xD800])), 8)))
    return letters(rng, rng.choice([PRINTABLE + "\t\r\n", script, LETTERS + FOREIGN, "0123456789+-*= "]), 24)


def text_to_repeat(rng: Random) -> str:
    kind = rng.random()
    if kind < 0.35:
        return letters(rng, LETTERS + " " * 5, 48)
    if kind < 0.42:
        return letters(rng, "".join(rng.sample(LETTERS, rng.randint(2, 8))) + " ", 30)
    if kind < 0.5:
        return letters(rng, PRINTABLE, 40)
    if kind < 0.6:
        return prose(rng, 56)
    chosen = words(rng, 9).split()
    if kind < 0.72:
        chosen = rng.choices(chosen, k=len(chosen) + 1)
    return " ".join(chosen)[:48].strip()
