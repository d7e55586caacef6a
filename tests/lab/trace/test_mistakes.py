"""Mistakes seen in ports of Gemma 4, each planted in transformers, and found again by `gemlet diff`.

The same prompts, with a picture and a sound, also check the towers' stages against hooks.
"""

from functools import cache

import pytest
from safetensors.numpy import load_file

from tools.fixtures.media import write_image, write_wav
from tools.fixtures.variants import FAMILIES

pytestmark = pytest.mark.slow

ATTENTION = "layers.0.self_attn.attention"
TEXT = "Say what is in this, and whether the two go together."


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    """`media(family)` is the flags for a picture, and for a sound if the family hears."""
    folder = tmp_path_factory.mktemp("media")
    image, sound = ["--image", write_image(folder / "a.png", 500, 70)], ["--audio", write_wav(folder / "a.wav", 0.7)]
    return lambda family: image + sound if family in ["edge", "unified"] else image


@pytest.fixture(scope="module")
def ours(gemlet, tiny, media, tmp_path_factory):
    """`ours(family, *flags)` is gemlet's trace."""

    @cache
    def write(family, *flags):
        path = tmp_path_factory.mktemp("ours") / "trace"
        result = gemlet("trace", "-m", tiny(family), TEXT, *media(family), "--stages", *flags, "-o", path)
        assert result.returncode == 0, result.stderr
        return path

    return write


@pytest.mark.parametrize("family", FAMILIES)
def test_every_stage_of_a_prompt_with_media_matches_its_hook(ours, diff, tiny, media, tmp_path, family):
    from tools.trace_transformers import main

    exact, theirs = ours(family, "--exact"), tmp_path / "theirs"
    arguments = [*map(str, [tiny(family), "--like", exact, *media(family), "-o", theirs])]
    main(arguments)
    verdict = diff(exact, theirs, "--tolerance", 0.001)
    assert (verdict["first_divergence"], verdict["only_in_a"]) == (None, [])
    assert max(stage["worst"] for stage in verdict["stages"]) < 1e-3
    names = {stage["name"] for stage in verdict["stages"]}
    assert {"embed_vision", *(["embed_audio"] if "--audio" in arguments else [])} <= names

    main([*arguments, "--dtype", "bfloat16"])
    assert diff(exact, theirs)["first_divergence"] is None
    assert diff(ours(family), theirs)["first_divergence"] is None
    theirs.unlink()


class Port:
    """A model in transformers, its prompt, and ways to break them that last for one test."""

    def __init__(self, model, ids, media, patch):
        self.model, self.ids, self.media, self.patch = model, ids, media, patch
        self.text = model.model.language_model

    def attend_with(self, change):
        """`change(module, keys, values, mask, scaling)` returns the last four. It applies to the decoder alone."""
        from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

        usual = ALL_ATTENTION_FUNCTIONS["sdpa"]

        def attend(module, queries, keys, values, mask, scaling, **options):
            if hasattr(module, "is_sliding"):
                keys, values, mask, scaling = change(module, keys, values, mask, scaling)
            return usual(module, queries, keys, values, mask, scaling=scaling, **options)

        self.patch.setitem(ALL_ATTENTION_FUNCTIONS, "sdpa", attend)

    def mask_with(self, rule):
        """`rule(sliding, causal, in_window, in_picture)` is the mask of a layer."""
        import torch

        distance = torch.arange(len(self.ids))[:, None] - torch.arange(len(self.ids))
        slots = torch.tensor(self.ids) == self.model.config.image_token_id
        masks = distance >= 0, distance < self.text.config.sliding_window, slots[:, None] & slots
        self.attend_with(lambda module, k, v, _, scaling: (k, v, rule(module.is_sliding, *masks)[None, None], scaling))

    def skip(self, module):
        self.patch.setattr(module, "forward", lambda x: x)

    def wrap(self, owner, method, wrapper):
        usual = getattr(owner, method)
        self.patch.setattr(owner, method, lambda *arguments, **options: wrapper(usual, *arguments, **options))


def gemma_3_end_marker(port):
    config = port.model.config
    port.ids[port.ids.index(config.eoi_token_id)] = config.boa_token_id


def hand_built_prompt(port):
    del port.ids[-4:]  # The empty thought.


def causal_over_pictures(port):
    port.mask_with(lambda sliding, causal, near, _: causal & near if sliding else causal)


def two_way_in_sliding_layers(port):
    port.mask_with(lambda sliding, causal, near, picture: (causal | picture) & near if sliding else causal)


def two_way_in_every_layer(port):
    port.mask_with(lambda sliding, causal, near, picture: (causal | picture) & near if sliding else causal | picture)


def one_mask_for_all_layers(port):
    port.mask_with(lambda sliding, causal, near, picture: causal)


def scaled_scores(port):
    port.attend_with(lambda module, k, v, mask, _: (k, v, mask, module.head_dim**-0.5))


def kv_head_by_remainder(port):
    def deal(module, keys, values, mask, scaling):
        copies = port.text.config.num_attention_heads // keys.shape[1]
        port.patch.setattr(module, "num_key_value_groups", 1)
        return keys.repeat(1, copies, 1, 1), values.repeat(1, copies, 1, 1), mask, scaling

    port.attend_with(deal)


def values_as_projected(port):
    for layer in port.text.layers:
        port.skip(layer.self_attn.v_norm)


def no_norm_after_attention(port):
    for layer in port.text.layers:
        port.skip(layer.post_attention_layernorm)


def pad_embedding_at_slots(port):
    import torch

    slots = torch.tensor(port.ids)[:, None] == port.model.config.image_token_id
    pad = port.text.embed_tokens.weight[0] * port.text.embed_tokens.embed_scale
    port.wrap(
        port.text, "project_per_layer_inputs", lambda usual, x, rest: usual(x.where(~slots, pad.to(x.dtype)), rest)
    )


def scaled_soft_tokens(port):
    def scale(usual, *arguments, **options):
        features = usual(*arguments, **options)
        features.pooler_output = [rows * port.text.config.hidden_size**0.5 for rows in features.pooler_output]
        return features

    port.wrap(port.model.model, "get_image_features", scale)


def one_shape_for_all_pictures(port):
    """It keeps the number of slots, or `ids` would give it away: 66 cells become 6 by 11."""
    import torch

    places = port.media["image_position_ids"]
    patches = int((places[0, :, 0] >= 0).sum())
    width = int(places[0, :, 0].max()) + 1
    grid = port.media["pixel_values"][0, :patches].view(-1, width, 16, 16, 3)
    picture = grid.permute(4, 0, 2, 1, 3).reshape(1, 3, -1, width * 16)
    squat = torch.nn.functional.interpolate(picture, (6 * 48, 11 * 48), mode="bicubic").view(3, 18, 16, 33, 16)
    assert patches == 18 * 33
    port.media["pixel_values"][0, :patches] = squat.permute(1, 3, 2, 4, 0).reshape(patches, -1)
    places[0, :patches] = torch.stack([torch.arange(patches) % 33, torch.arange(patches) // 33], -1)


def siglip_tower(port):
    """LayerNorms, no norms on the heads, and no RoPE."""
    encoder = port.model.model.vision_tower.encoder
    port.wrap(encoder.rotary_emb, "forward", lambda usual, x, places: usual(x, places * 0))
    for layer in encoder.layers:
        for norm in [layer.input_layernorm, layer.pre_feedforward_layernorm]:
            port.wrap(norm, "forward", lambda usual, x: usual(x - x.mean(-1, keepdim=True)))
        for norm in [layer.self_attn.q_norm, layer.self_attn.k_norm, layer.self_attn.v_norm]:
            port.skip(norm)


def no_soft_cap(port):
    port.patch.setattr(port.model.config.text_config, "final_logit_softcapping", None)


MISTAKES = [
    (gemma_3_end_marker, "edge", "ids", "prompts differ"),
    (hand_built_prompt, "dense", "ids", "prompts differ"),
    (causal_over_pictures, "moe", ATTENTION, "masks differ"),
    (two_way_in_sliding_layers, "edge", ATTENTION, "masks differ"),
    (two_way_in_every_layer, "unified", "layers.2.self_attn.attention", "masks differ"),
    (one_mask_for_all_layers, "edge", ATTENTION, "The first 16 positions agree"),
    (scaled_scores, "unified", ATTENTION, "root of the head size"),
    (kv_head_by_remainder, "edge", ATTENTION, "only these differ: 1, 3, 4, 6"),
    (values_as_projected, "unified", "layers.0.self_attn.v_norm", "norm is missing"),
    (no_norm_after_attention, "edge", "layers.0.post_attention_layernorm", ""),
    (pad_embedding_at_slots, "edge", "per_layer_model_projection", ""),
    (scaled_soft_tokens, "edge", "inputs_embeds", "the square root of the width"),
    (one_shape_for_all_pictures, "edge", "pixel_values", ""),
    (siglip_tower, "edge", "vision_tower.encoder.layers.0.self_attn.q_proj", ""),
    (no_soft_cap, "edge", "logits", "B lacks the soft cap"),
]


@pytest.fixture(scope="module")
def loaded(tiny, media):
    import torch

    from tools.fixtures.reference import Reference
    from tools.trace_transformers import read_media

    @cache
    def load(family, dtype):
        files = [*map(str, media(family)[1::2])]
        return Reference(tiny(family), getattr(torch, dtype)).model, read_media(tiny(family), files[:1], files[1:])

    return load


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("plant", "family", "stage", "words"), MISTAKES, ids=[row[0].__name__ for row in MISTAKES])
def test_a_mistake_is_placed_at_its_stage(
    ours, loaded, diff, monkeypatch, tmp_path, plant, family, stage, words, dtype
):
    from safetensors.torch import save_file

    from tools.trace_transformers import record

    right = ours(family, "--exact")
    model, media = loaded(family, dtype)
    port = Port(
        model, load_file(right)["ids"].tolist(), {key: value.clone() for key, value in media.items()}, monkeypatch
    )
    plant(port)
    save_file(record(model, port.ids, port.media), tmp_path / "port")
    verdict = diff(right, tmp_path / "port")
    (tmp_path / "port").unlink()
    assert verdict["first_divergence"] == stage
    assert words in (verdict["cause"] or ""), verdict["cause"]
