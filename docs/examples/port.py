"""The start of a port of Gemma 4 to NumPy, as far as the first layer's attention. It has a bug: see docs/tracing.md.

Usage: port.py MODEL IDS OUT, for a folder with a bf16 model.safetensors and ids such as 2,9259.
"""

import json
import sys
from pathlib import Path

import numpy as np

model, ids, out = Path(sys.argv[1]), [int(word) for word in sys.argv[2].split(",")], Path(sys.argv[3])
config = json.loads((model / "config.json").read_text())["text_config"]
file = np.memmap(model / "model.safetensors", mode="r")
start = 8 + int(file[:8].view("<u8")[0])
header = json.loads(bytes(file[8:start]))


def weight(name, rows=slice(None)):
    entry = header[f"model.language_model.{name}.weight"]
    halves = file[start:][slice(*entry["data_offsets"])].view("<u2").reshape(entry["shape"])[rows]
    return (halves.astype("<u4") << 16).view("<f4")


def stage(name, value):
    out.mkdir(exist_ok=True)
    np.save(out / f"{name}.npy", value)
    return value


def rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def norm(name, x):
    return stage(name, rms(x) * weight(name))


def project(name, x):
    return stage(name, x @ weight(name).T)


def rope(name, x):
    angles = np.arange(len(x))[:, None, None] * 1e4 ** (-np.arange(0, size, 2) / size)
    (u, w), cos, sin = np.split(x, 2, -1), np.cos(angles), np.sin(angles)
    return stage(name, np.concatenate([u * cos - w * sin, w * cos + u * sin], -1))


size, heads, kv_heads = config["head_dim"], config["num_attention_heads"], config["num_key_value_heads"]
attn = "layers.0.self_attn"
x = stage("embed_tokens", weight("embed_tokens", ids) * config["hidden_size"] ** 0.5)
x = norm("layers.0.input_layernorm", x)
q, k, v = (project(f"{attn}.{part}_proj", x).reshape(len(ids), -1, size) for part in "qkv")
q = rope(f"{attn}.q_rope", norm(f"{attn}.q_norm", q))
k = rope(f"{attn}.k_rope", norm(f"{attn}.k_norm", k))
v = stage(f"{attn}.v_norm", rms(v))

distance = np.subtract.outer(range(len(ids)), range(len(ids)))
visible = (distance >= 0) & (distance < config["sliding_window"])
results = []
for h in range(heads):
    shared = h % kv_heads
    scores = np.where(visible, q[:, h] @ k[:, shared].T, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    results.append(weights / weights.sum(-1, keepdims=True) @ v[:, shared])
project(f"{attn}.o_proj", stage(f"{attn}.attention", np.concatenate(results, -1)))
