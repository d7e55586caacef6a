"""The towers learn first, and alone: their soft tokens are drawn towards a fixed code for each label."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import media
from .design import HIDDEN, SOFT_TOKENS


def codes(count: int, device: torch.device) -> Tensor:
    """[HIDDEN, count]. They are short, so that a confident token must spend most of its length on them."""
    return (torch.randn(HIDDEN, count).sign() / 16).to(device)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class Sight:
    def __init__(self, model: Any, stencils: Tensor, places: Tensor) -> None:
        self.tower, self.embedder = model.vision_tower, model.embed_vision
        self.stencils, self.places = stencils, places
        self.palette = torch.tensor(list(media.COLOURS.values()), device=places.device) / 255
        self.codes = codes(len(media.COLOURS), places.device), codes(len(media.SHAPES), places.device)

    def paint(self, indices: Tensor, colours: Tensor) -> Tensor:
        """Pixels [pictures, patches, 768] on white, black or a tinted grey, half of them with noise."""

        def uniform(channels: int = 1) -> Tensor:
            return torch.rand(len(indices), 1, 1, channels, device=indices.device)

        least, most = self.palette[colours][:, None, None].unbind(3)
        ink = least.lerp(most, (uniform(3) * 1.4 - 0.2).clamp(0, 1))
        paper = (uniform() * 2 - 0.3 + (uniform(3) - 0.5) * 0.15 * (uniform() < 0.5)).clamp(0, 1)
        cover = (self.stencils[indices][..., None].float() - media.PAPER) / (media.INK - media.PAPER)
        pixels = torch.addcmul(paper, cover, ink - paper)
        return pixels.addcmul_(torch.randn_like(pixels), (uniform() * 0.06 - 0.03).relu()).clamp_(0, 1).flatten(2)

    def encode(self, pixels: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Soft tokens, and which are not padding. The tower's own `forward` drops the padding, so its shape varies."""
        padding = places[..., 0] < 0
        x = self.tower.patch_embedder(pixels, places, padding)
        angles = self.tower.encoder.rotary_emb(x, places)
        for layer in self.tower.encoder.layers:
            x = layer(x, position_embeddings=angles, attention_mask=~padding[:, None, None], position_ids=places)
        pooled, filled = self.tower.pooler(x, places, padding, SOFT_TOKENS)
        return self.embedder(pooled.to(x.dtype)), filled

    def losses(self, indices: Tensor) -> Tensor:
        """The loss, and the shares of colours and of shapes that are right."""
        colours = torch.randint_like(indices, len(media.COLOURS))
        tokens, filled = self.encode(self.paint(indices, colours), self.places[indices])
        losses, right = [], []
        for code, labels in zip(self.codes, (colours, media.picture_label(indices)[1]), strict=True):
            scores = tokens.float() @ code
            whole = (scores * filled[..., None]).sum(1) / filled.sum(1, keepdim=True)
            each = functional.cross_entropy(scores.mT, labels[:, None].expand_as(filled), reduction="none")
            losses.append(functional.cross_entropy(whole, labels) + masked_mean(each, filled))
            right.append((whole.argmax(1) == labels).float().mean())
        return torch.stack([losses[0] + losses[1], *right])

    def soft_tokens(self, indices: Tensor) -> Tensor:
        """[pictures, SOFT_TOKENS, HIDDEN]; a picture with fewer starts over."""
        tokens, filled = self.encode(self.paint(indices, media.picture_label(indices)[0]), self.places[indices])
        slots = torch.arange(SOFT_TOKENS, device=indices.device) % filled.sum(1, keepdim=True)
        return tokens.take_along_dim(slots[..., None], 1)


class Hearing:
    def __init__(self, model: Any, features: Tensor, labels: Tensor) -> None:
        self.tower, self.embedder = model.audio_tower, model.embed_audio
        self.features, self.labels = features, labels
        self.codes = codes(media.SILENT + 1, labels.device)
        steps = torch.arange(media.TONE_TOKENS, device=labels.device)
        ago = (steps[:, None] - steps)[None, None]
        hidden = (ago < 0) | (ago >= self.tower.config.attention_context_left - 1)
        self.mask = self.tower._convert_4d_mask_to_blocked_5d(hidden.float())  # The tower masks whatever is not 0.

    def soft_tokens(self, indices: Tensor) -> Tensor:
        x, _ = self.tower.subsample_conv_projection(self.features[indices])
        for layer in self.tower.layers:
            x = layer(x, self.mask, self.tower.rel_pos_enc(x))
        tokens: Tensor = self.embedder(self.tower.output_proj(x))
        return tokens

    def losses(self, indices: Tensor) -> Tensor:
        """The loss, and the share of soft tokens that are right."""
        scores, labels = self.soft_tokens(indices).float() @ self.codes, self.labels[indices]
        loss = functional.cross_entropy(scores.flatten(0, 1), labels.flatten())
        return torch.stack([loss, (scores.argmax(2) == labels).float().mean()])
