"""transformers' models, set up to train quickly: the same arithmetic in few kernels, with no shape that varies."""

import copy
import functools
import math
from types import MethodType
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from tools.fixtures.sizes import Json

ATTENTION = "banded"


@functools.cache
def band(blocks: int, block: int, window: int, device: torch.device) -> Tensor:
    """[1, blocks, block, 2 * block]: what each query sees of the block before its own, and of its own."""
    starts = torch.arange(blocks, device=device).view(1, -1, 1, 1) * block
    queries = starts + torch.arange(block, device=device)[:, None]
    keys = starts + torch.arange(-block, block, device=device)
    return (keys >= 0) & (keys <= queries) & (keys > queries - window)


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **_: Any
) -> tuple[Tensor, None]:
    """Tensors are [rows, heads, tokens, head size]. In a sliding layer the tokens must be whole windows."""
    rows, heads, tokens, size = query.shape
    key, value = (
        each[:, :, None].expand(-1, -1, heads // each.shape[1], -1, -1).flatten(1, 2) for each in (key, value)
    )
    if window := getattr(module, "sliding_window", None):
        block = module.config.sliding_window
        query, key, value = (each.reshape(rows * heads, -1, block, size) for each in (query, key, value))
        key, value = (torch.cat([each.roll(1, 1), each], 2) for each in (key, value))
        mask = band(tokens // block, block, window, query.device)
    result = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=1.0)
    return result.reshape(rows, heads, tokens, size).transpose(1, 2), None


def fused_norm(self: Any, x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], self.weight if self.with_scale else None, self.variance_epsilon)


def all_experts(self: Any, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Runs every expert, and gives those not chosen a weight of 0."""
    shares = x.new_zeros(len(x), self.num_experts).scatter(1, chosen, weights.to(x.dtype))
    gate, up = (functional.linear(x, half.flatten(0, 1)) for half in self.gate_up_proj.chunk(2, 1))
    inner = (self.act_fn(gate) * up).view(len(x), self.num_experts, -1) * shares[..., None]
    return functional.linear(inner.flatten(1), self.down_proj.transpose(0, 1).flatten(1))


def initialise(name: str, parameter: Tensor) -> None:
    if name.endswith(("q_norm.weight", "k_norm.weight")):  # Attention has no 1/sqrt(d).
        parameter.fill_(0.45)
    elif ".post_" in name and name.endswith("norm.weight"):  # Branches start gently.
        parameter.fill_(0.15 if "per_layer" in name else 0.35)
    elif name.endswith("router.scale"):
        parameter.fill_(math.sqrt(len(parameter)))
    elif name.endswith("position_embedding_table"):  # Rows that training never reaches then do no harm.
        parameter.zero_()
    elif parameter.ndim > 1:
        parameter.normal_(0, (parameter[0].numel() if "conv." in name else parameter.shape[-1]) ** -0.5)


def build(config: Json, device: torch.device) -> Any:
    """A new model. On a GPU its parameters are bf16, as they will be stored; the optimiser keeps them in float32."""
    transformers.AttentionInterface.register(ATTENTION, attend)
    model = getattr(transformers, config["architectures"][0])(
        transformers.AutoConfig.for_model(**copy.deepcopy(config))
    )
    model.float()
    for name, parameter in model.named_parameters():
        initialise(name, parameter.data)
        parameter.requires_grad = not name.endswith("per_expert_scale")
        parameter.data = parameter.data.to(torch.bfloat16 if device.type == "cuda" else torch.float32)
    shortcuts: dict[str, Any] = {"Gemma4RMSNorm": fused_norm, "Gemma4TextExperts": all_experts}
    for module in model.modules():
        kind = type(module).__name__
        if kind in shortcuts:
            module.forward = MethodType(shortcuts[kind], module)
        if kind in ("Gemma4TextAttention", "Gemma4VisionAttention"):
            module.config._attn_implementation = ATTENTION
    return model.to(device)
