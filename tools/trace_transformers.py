"""Writes the stages of a Gemma 4 model in transformers 5.27 as a trace for `gemlet diff`.

It needs nothing else from this repository. The prompt comes from a trace of gemlet's, or from --ids.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import save_file
from transformers.image_utils import load_image
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

Stages = dict[str, torch.Tensor]

# Containers, and modules whose output has no row for each position.
SKIPPED = r"^(model)?$|(language_model|encoder|rotary_emb|router|\.linear|rel_pos_enc|relative_k_proj)$"
SKIPPED += r"|experts\.|depthwise|conv_projection\.layer"

# Stages that are no module's output, by the module that takes them in.
INPUTS = {"o_proj": "attention", "down_proj": "gated", "pre_feedforward_layernorm": "attention_residual"}


@contextmanager
def watching(model: Any, stages: Stages) -> Iterator[None]:
    names = {module: re.sub(r"^(model\.)?(language_model\.)?", "", name) for name, module in model.named_modules()}
    per_layer_inputs: list[torch.Tensor] = []

    def keep(name: str, value: torch.Tensor) -> None:
        stages[name] = value.detach().float().clone()  # Later steps change some values in place.

    def hook(name: str, module: Any, inputs: Any, output: Any) -> None:
        parent, _, leaf = name.rpartition(".")
        if leaf in INPUTS:
            keep(f"{parent}.{INPUTS[leaf]}", inputs[0])
        if leaf == "router":
            keep(f"{name}.top_k_weights", output[1])
            keep(f"{name}.top_k_index", output[2])
        if name == "embed_tokens":
            keep("embed_tokens.unscaled", module.weight[inputs[0]])
        if name == "layers.0":
            keep("inputs_embeds", inputs[0])
        if parent == "layers" and len(inputs) > 1 and inputs[1] is not None:
            per_layer_inputs.append(inputs[1])
        if not re.search(SKIPPED, name):
            value = getattr(output, "pooler_output", None)
            keep(name, value if value is not None else output if isinstance(output, torch.Tensor) else output[0])

    def attend(module: Any, queries: torch.Tensor, keys: torch.Tensor, *rest: Any, **options: Any) -> Any:
        keep(f"{names[module]}.q_rope", queries.transpose(1, 2))
        if not getattr(module, "is_kv_shared_layer", False):
            keep(f"{names[module]}.k_rope", keys.transpose(1, 2))
        return usual(module, queries, keys, *rest, **options)

    with ExitStack() as undo:
        usual, ALL_ATTENTION_FUNCTIONS["sdpa"] = ALL_ATTENTION_FUNCTIONS["sdpa"], attend
        undo.callback(ALL_ATTENTION_FUNCTIONS.__setitem__, "sdpa", usual)
        for module, name in names.items():
            undo.enter_context(module.register_forward_hook(partial(hook, name)))
        yield
    if per_layer_inputs:
        keep("per_layer_inputs", torch.cat(per_layer_inputs, -1))


def as_rows(name: str, value: torch.Tensor, media: Stages) -> torch.Tensor:
    """[rows, width], less the padding of a tower's input."""
    masks: list[torch.Tensor] = []
    if "vision" in name or name == "pixel_values":
        masks = [patches := (media["image_position_ids"] != -1).all(-1), patches[:, ::9]]
    elif "audio" in name or name == "input_features":
        masks = [frames := media["input_features_mask"].bool(), frames[:, ::4]]
    if value.ndim == 2:
        return value
    rows = next((value[mask] for mask in masks if mask.shape == value.shape[:2]), value.flatten(0, 1))
    return rows.flatten(1).contiguous()


@torch.no_grad()
def record(model: Any, ids: Sequence[int], media: Stages) -> Stages:
    """`media` is what the processor makes of the prompt's pictures and sounds."""
    tokens, config, options = torch.tensor([ids], device=model.device), model.config, dict(media)
    if hasattr(config, "image_token_id"):
        # Without the kinds a picture's mask is causal, and the one that the 12B's `forward` builds is not Google's.
        options["mm_token_type_ids"] = kinds = (tokens == config.image_token_id).long()
        shape = torch.empty(1, len(ids), 0, dtype=model.dtype, device=model.device)
        options["attention_mask"] = model.create_masks_for_generate(config, shape, None, None, None, kinds)

    stages = {name: media[name].float() for name in ["pixel_values", "input_features"] if name in media}
    with watching(model, stages):
        stages["logits"] = model(input_ids=tokens, use_cache=False, **options).logits.float()
    return {"ids": tokens[0].int()} | {name: as_rows(name, value, media) for name, value in stages.items()}


def load_audio(path: str) -> Any:
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-nostdin",
        "-i",
        f"file:{path}",
        "-ac",
        "1",
        "-ar",
        "16000",
        "-f",
        "f32le",
        "-",
    ]
    return np.frombuffer(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout, np.float32).copy()


def read_media(model: str, images: list[str], sounds: list[str]) -> Stages:
    if not images and not sounds:
        return {}
    auto: Any = transformers.AutoProcessor
    batch = auto.from_pretrained(model)(
        text=["<|image|>" * len(images) + "<|audio|>" * len(sounds)],
        images=[[load_image(path) for path in images]] if images else None,
        audio=[load_audio(path) for path in sounds] or None,
        return_tensors="pt",
    )
    return {key: value for key, value in batch.items() if key.startswith(("pixel_", "image_", "input_features"))}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an unquantised Hugging Face folder, or a repository's name")
    prompt = parser.add_mutually_exclusive_group(required=True)
    prompt.add_argument("--like", metavar="TRACE", help="take the ids of this trace")
    prompt.add_argument("--ids", type=lambda text: [int(word) for word in text.split(",")], help="such as 2,9259")
    parser.add_argument("--image", action="append", default=[], help="a picture that the ids have slots for")
    parser.add_argument("--audio", action="append", default=[], help="a sound that they have slots for")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("-o", "--output", required=True)
    arguments = parser.parse_args(argv)

    open_trace: Any = safe_open
    ids = arguments.ids or open_trace(arguments.like, "np").get_tensor("ids").tolist()
    architecture = transformers.AutoConfig.from_pretrained(arguments.model).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(
        arguments.model,
        dtype=getattr(torch, arguments.dtype),
        experts_implementation="eager",
    )
    save_file(record(model, ids, read_media(arguments.model, arguments.image, arguments.audio)), arguments.output)


if __name__ == "__main__":
    main()
