"""The toy's dimensions and vocabulary. It has one token for each character, which makes copying easy to learn."""

from tools.fixtures import sizes
from tools.fixtures.sizes import FULL, SLIDING, Json
from tools.fixtures.vocabulary import BYTE_TOKENS, MEDIA_TOKENS, RESERVED, SPACE, TOKEN_ROLES, Vocabulary

VOCABULARY_SIZE = 512
HIDDEN, HEAD, WINDOW = 128, 64, 128
SOFT_TOKENS = 70  # The budget of a picture.


def build_vocabulary() -> Vocabulary:
    tokens = [*RESERVED, "\n", *BYTE_TOKENS, SPACE, *map(chr, range(33, 127))]
    tokens += [token.text for token in MEDIA_TOKENS.values()]
    return Vocabulary(tokens + [f"<unused{index}>" for index in range(len(tokens), VOCABULARY_SIZE)], [])


VOCABULARY = build_vocabulary()
IDS = VOCABULARY.ids
MEDIA_IDS = {f"{role}_token_id": IDS[token.text] for role, token in MEDIA_TOKENS.items()}

# What the drafter must have in common with the model whose keys and values it reads.
COMMON: Json = {
    "global_head_dim": HEAD,
    "head_dim": HEAD,
    "hidden_size": HIDDEN,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_parameters": sizes.rope_parameters(turned=0.5),
    "sliding_window": WINDOW,
    "vocab_size": VOCABULARY_SIZE,
}


def layers(kinds: list[str], borrowers: int) -> Json:
    return {"layer_types": kinds, "num_hidden_layers": len(kinds), "num_kv_shared_layers": borrowers}


def model_config() -> Json:
    """E2B's structure, with experts as in 26B-A4B."""
    config: Json = sizes.released_config("e2b") | MEDIA_IDS
    config.update(eoa_token_index=MEDIA_IDS["eoa_token_id"], vision_soft_tokens_per_image=SOFT_TOKENS)
    config["text_config"].update(
        COMMON | layers([SLIDING, SLIDING, FULL, SLIDING, FULL, SLIDING, FULL], borrowers=2),
        enable_moe_block=True,
        hidden_size_per_layer_input=64,
        intermediate_size=128,
        moe_intermediate_size=64,
        num_experts=8,
        top_k_experts=2,
        use_double_wide_mlp=False,
        vocab_size_per_layer_input=VOCABULARY_SIZE,
    )
    config["vision_config"].update(
        default_output_length=SOFT_TOKENS,
        hidden_size=HIDDEN,
        intermediate_size=192,
        num_attention_heads=2,
        num_hidden_layers=2,
        num_key_value_heads=2,
        position_embedding_size=256,
        use_clipped_linears=False,
    )
    config["audio_config"].update(
        hidden_size=64,
        num_attention_heads=1,
        num_hidden_layers=1,
        output_proj_dims=64,
        subsampling_conv_channels=[128, 8],
        use_clipped_linears=False,
    )
    return config


def assistant_config() -> Json:
    config = sizes.assistant_config("e2b")
    config.update({key: value for key, value in MEDIA_IDS.items() if key in config})
    config.update(backbone_hidden_size=HIDDEN, use_ordered_embeddings=False)
    config["text_config"].update(COMMON | layers([SLIDING, FULL], borrowers=2), intermediate_size=192)
    return config


def settings_files() -> dict[str, Json]:
    """Every file of the checkpoint but the weights, by its path in the folder."""
    processor = {
        "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
        "image_processor": {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": SOFT_TOKENS},
        "image_seq_length": SOFT_TOKENS,
        "processor_class": "Gemma4Processor",
        "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
    }
    generation = {key: value for key, value in sizes.GENERATION_CONFIG.items() if key.endswith("_id")}
    return {
        "assistant/config.json": assistant_config(),
        "config.json": model_config(),
        "generation_config.json": generation | {"do_sample": False},
        "processor_config.json": processor,
        "tokenizer.json": VOCABULARY.tokenizer_json(),
        "tokenizer_config.json": TOKEN_ROLES | {"tokenizer_class": "GemmaTokenizer"},
    }
