"""The checkpoint that is exported. Tensors are read one at a time, so the model need not fit in memory."""

from pathlib import Path

import transformers

from tools.fixtures.folders import read_weights
from tools.fixtures.tensors import Array


class Source:
    def __init__(self, folder: Path) -> None:
        if not (folder / "config.json").is_file():
            raise ValueError(f"{folder} has no config.json; give the folder of a Hugging Face checkpoint")
        self.config = transformers.AutoConfig.from_pretrained(folder)
        self.text = self.config.get_text_config()
        if not getattr(self.text, "hidden_size_per_layer_input", 0) or getattr(self.text, "enable_moe_block", True):
            raise ValueError(f"{folder}: only models of the kind of E2B and E4B can be exported")
        self._tensors = read_weights(folder)
        if any(getattr(self.config, key, None) for key in ("quantization", "quantization_config")):
            raise ValueError(f"{folder} is quantised; export the bf16 checkpoint, and let the NPU's compiler quantise")
        self._text_prefix = "model.language_model." if self.has("model.language_model.") else "model."
        if not self.has(f"{self._text_prefix}layers."):
            raise ValueError(f"{folder}: its tensors do not have Hugging Face's names")

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._tensors)

    def module(self, prefix: str) -> dict[str, Array]:
        """In float32, by their names after the prefix."""
        found = {name: tensor for name, tensor in self._tensors.items() if name.startswith(prefix)}
        return {name.removeprefix(prefix): tensor.values() for name, tensor in found.items()}

    def text_module(self, name: str) -> dict[str, Array]:
        return self.module(f"{self._text_prefix}{name}.")

    def head(self) -> Array:
        return (self.module("lm_head.") or self.text_module("embed_tokens"))["weight"]
