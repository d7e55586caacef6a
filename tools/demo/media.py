"""Pictures of shapes and gliding tones, as transformers' processors hand them to the towers."""

import math
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from transformers import Gemma4AudioFeatureExtractor, Gemma4ImageProcessor

from .design import SOFT_TOKENS

Array = NDArray[Any]

# The least and the most of red, green and blue.
COLOURS = {
    "red": ((160, 0, 0), (255, 70, 70)),
    "green": ((0, 110, 0), (80, 255, 90)),
    "blue": ((0, 0, 160), (60, 130, 255)),
    "yellow": ((220, 195, 0), (255, 255, 80)),
    "purple": ((110, 0, 115), (175, 60, 230)),
}
SHAPES = ["circle", "square", "triangle"]
DIRECTIONS = ["rises", "falls"]
SILENT = len(DIRECTIONS)

PAPER, INK = 32, 224  # The greys of a stencil, which leave room for the overshoot of bicubic resizing.
SAMPLE_RATE, TOKEN_SAMPLES, TONE_TOKENS = 16_000, 640, 48


def picture_label(index: Any) -> tuple[Any, Any]:
    """The colour and the shape of the picture, or tensor of pictures, with this number."""
    return index // len(SHAPES) % len(COLOURS), index % len(SHAPES)


def tone_label(index: int) -> int:
    return index % len(DIRECTIONS)


def log_uniform(rng: Random, least: float, most: float) -> float:
    return least * math.pow(most / least, rng.random())


def draw_stencil(rng: Random, shape: str) -> Image.Image:
    side = log_uniform(rng, 48, 480)
    size = [int(side), int(side * rng.choice([1, 4 / 3, rng.uniform(1, 2.2)]))]
    rng.shuffle(size)
    radius = side * rng.uniform(0.14 if side > 90 else 0.22, 0.47)
    centred = rng.random() < 0.3
    x, y = (extent / 2 if centred else rng.uniform(radius, extent - radius) for extent in size)
    wide, high = (radius * rng.choice([1, rng.uniform(0.85, 1)]) for _ in range(2))
    image = Image.new("L", (size[0], size[1]), PAPER)
    if shape == "circle":
        ImageDraw.Draw(image).ellipse((x - wide, y - high, x + wide, y + high), INK)
        return image
    apex = complex(rng.choice([0, 0, rng.uniform(-0.4, 0.4)]), rng.choice([-1, rng.uniform(-1, -0.5)]))
    corners = [-1 + 1j, 1 + 1j, *([1 - 1j, -1 - 1j] if shape == "square" else [apex])]
    turn = 1j ** (rng.choice([0, 0, rng.uniform(-0.12, 0.12)]) + rng.choice([0] * 12 + [1, 2, 3]))
    points = [complex(corner.real * wide, corner.imag * high) * turn for corner in corners]
    ImageDraw.Draw(image).polygon([(x + point.real, y + point.imag) for point in points], INK)
    return image


def make_stencils(seed: int, indices: range) -> tuple[Array, Array]:
    """Grey patches [pictures, patches, 256], to be coloured afresh at each use, and their places [..., 2]."""
    images = [draw_stencil(Random(f"{seed} picture {index}"), SHAPES[picture_label(index)[1]]) for index in indices]
    processor: Any = Gemma4ImageProcessor(max_soft_tokens=SOFT_TOKENS, do_convert_rgb=False, do_rescale=False)
    batch = processor(images, return_tensors="pt")
    return batch["pixel_values"].byte().numpy(), batch["image_position_ids"].numpy()


def make_tone(rng: Random, direction: int) -> tuple[Array, Array]:
    """The samples, and the direction or SILENT for each soft token."""
    time = np.arange(TONE_TOKENS * TOKEN_SAMPLES + 1) / SAMPLE_RATE
    start, seconds = rng.choice([0, 0, rng.uniform(0, 0.25)]), log_uniform(rng, 0.4, 4)
    low = log_uniform(rng, 120, 2500)
    ends = [low, min(7000, low * log_uniform(rng, 1.2 + 0.1 * seconds, 10))]
    first, last = ends[::-1] if direction else ends
    progress = np.clip((time - start) / seconds, 0, 1)
    pitch = first + (last - first) * progress if rng.random() < 0.5 else first * (last / first) ** progress
    phase = 2 * np.pi * pitch.cumsum() / SAMPLE_RATE + rng.uniform(0, 7)
    wave = np.sin(phase)
    for harmonic in rng.choice([[], [], [], [2], [2, 3, 4], [3, 5]]):
        wave += np.sin(harmonic * phase) * (harmonic * pitch < SAMPLE_RATE / 2) * rng.uniform(0.2, 1) / harmonic
    fade = rng.choice([1e-4, 1e-4, 0.02, 0.1])
    envelope = np.clip(np.minimum(time - start, start + seconds - time) / fade, 0, 1)
    wave *= envelope * log_uniform(rng, 0.03, 1) / np.abs(wave).max()
    hiss = rng.choice([0, log_uniform(rng, 1e-3, 0.1) * wave.max()])
    wave += np.random.default_rng(rng.getrandbits(32)).normal(0, hiss, len(wave))
    sounding = envelope[:-1:TOKEN_SAMPLES] > 0
    return (np.round(wave * 32767) / 32768).astype(np.float32), np.where(sounding, direction, SILENT)


def make_tones(seed: int, indices: range) -> tuple[Array, Array]:
    """Log-mel features [tones, frames, 128], and labels [tones, TONE_TOKENS]."""
    tones = [make_tone(Random(f"{seed} tone {index}"), tone_label(index)) for index in indices]
    extractor: Any = Gemma4AudioFeatureExtractor()
    features = extractor([samples for samples, _ in tones], pad_to_multiple_of=None)["input_features"]
    return np.asarray(features, np.float16), np.stack([labels for _, labels in tones])
