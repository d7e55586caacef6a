"""A conversation as token ids, with the part that the model is to learn marked."""

import re
from collections.abc import Iterable

from tools.fixtures.vocabulary import BYTE_TOKENS, SPACE, SPECIAL_TOKENS

from .design import IDS

MARKER = re.compile("(" + "|".join(re.escape(token.text) for token in SPECIAL_TOKENS.values()) + ")")
BYTE_IDS = [IDS.get(chr(byte).replace(" ", SPACE), IDS[token]) for byte, token in enumerate(BYTE_TOKENS)]


def encode(text: str) -> list[int]:
    ids: list[int] = []
    for index, part in enumerate(MARKER.split(text)):
        ids += [IDS[part]] if index % 2 else [BYTE_IDS[byte] for byte in part.encode()]
    return ids


class Transcript:
    def __init__(self) -> None:
        self.ids: list[int] = []
        self.learnt: list[bool] = []

    def extend(self, ids: Iterable[int], learn: bool = False) -> None:
        self.ids += ids
        self.learnt += [learn] * (len(self.ids) - len(self.learnt))

    def write(self, text: str, learn: bool = False) -> None:
        self.extend(encode(text), learn)
