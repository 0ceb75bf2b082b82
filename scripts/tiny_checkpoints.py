"""Tiny Hugging Face checkpoints of every family, with seeded random weights. They need only NumPy.

The weights are large, and norms, biases and sinks far from neutral, so that a wrong detail shows in the logits.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Config = dict[str, Any]
Shapes = Iterator[tuple[str, tuple[int, ...]]]

SPELLINGS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
BOS, FIRST_BYTE = 1, 3
WIDTH, NEURONS, EXPERTS, WINDOW, TOKENS = 64, 96, 6, 21, 72
COLUMNS = slice(0, None, 11)  # of the logits that are stored
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": NEURONS,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "vocab_size": len(SPELLINGS),
    "bos_token_id": BOS,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


def letters(count: int) -> str:
    """A text in which each character is one token."""
    return bytes(np.random.RandomState(0).randint(ord("a"), ord("z") + 1, count).tolist()).decode()


def tokens_of(text: str) -> list[int]:
    return [BOS, *(FIRST_BYTE + byte for byte in text.encode())]


@dataclass
class Case:
    model_type: str
    model_class: str
    settings: Config = field(default_factory=dict)
    tokens: int = TOKENS
    context: int = 0  # the daemon's setting
    in_transformers: bool = True

    @property
    def text_config(self) -> Config:
        return SIZES | self.settings

    @property
    def config(self) -> Config:
        names = {"model_type": self.model_type, "architectures": [self.model_class]}
        if self.model_type != "gemma3":
            return names | self.text_config
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        return names | {"text_config": self.text_config, "vision_config": vision}

    @property
    def positions(self) -> list[int]:
        """Those whose logits are stored."""
        return sorted({*range(3, TOKENS, 4), *range(self.tokens - 1, self.tokens - TOKENS, -16)})


def causal(model_type: str, stem: str, *settings: Config, **options: Any) -> Case:
    return Case(model_type, stem + "ForCausalLM", {k: v for part in settings for k, v in part.items()}, **options)


def scaled(kind: str, **settings: object) -> Config:
    return {"rope_scaling": {"rope_type": kind, **settings}}


def longrope(pairs: int, original: int) -> Config:
    factors = {"short_factor": [1 + i / 4 for i in range(pairs)], "long_factor": [2.0 + i for i in range(pairs)]}
    return scaled("longrope", original_max_position_embeddings=original, **factors) | {
        "original_max_position_embeddings": original
    }


LLAMA3 = scaled("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)
YARN = {"factor": 4.0, "original_max_position_embeddings": 128}
SLIDING = {"sliding_window": WINDOW}
TIED = {"tie_word_embeddings": True}
GEMMA = SLIDING | {"head_dim": 32, "query_pre_attn_scalar": 32}
GEMMA2 = GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}
GEMMA_27B = {"query_pre_attn_scalar": 16}
MINICPM = TIED | {"scale_emb": 5, "scale_depth": 0.9, "dim_model_base": 48, "rms_norm_eps": 1e-5}
MIXTURE = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2}
QWEN_MIXTURE = {"num_experts": EXPERTS, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
GPT_OSS = MIXTURE | SLIDING | {"head_dim": 32} | scaled("yarn", truncate=False, **YARN)
SMALLTHINKER = {
    "moe_num_primary_experts": EXPERTS,
    "moe_num_active_primary_experts": 2,
    "moe_ffn_hidden_size": NEURONS,
    "head_dim": 32,
    "rms_norm_eps": 1e-6,
}
# llama.cpp has no other window for it.
SMALLTHINKER_WINDOWS = {
    "num_hidden_layers": 5,
    "max_position_embeddings": 8192,
    "sliding_window_size": 4096,
    "sliding_window_layout": [0, 1, 1, 1, 0],
    "rope_layout": [0, 1, 1, 1, 0],
    "moe_primary_router_apply_softmax": True,
}

CASES = {
    "llama3": causal("llama", "Llama", LLAMA3, TIED, {"head_dim": 32, "rope_theta": 5000.0}),
    "llama-linear": causal("llama", "Llama", scaled("linear", factor=3.0), {"attention_bias": True, "mlp_bias": True}),
    "llama-yarn": causal("llama", "Llama", scaled("yarn", beta_fast=4.0, beta_slow=0.5, attention_factor=0.9, **YARN)),
    "mistral": causal("mistral", "Mistral", SLIDING),
    "qwen2": causal("qwen2", "Qwen2", SLIDING, {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": causal("qwen3", "Qwen3", scaled("yarn", **YARN), {"head_dim": 32, "rope_theta": 1e5}),
    "gemma2": causal("gemma2", "Gemma2", GEMMA2, {"num_hidden_layers": 3}),
    "gemma2-27b": causal("gemma2", "Gemma2", GEMMA2, GEMMA_27B, {"num_hidden_layers": 46}),
    "gemma3": causal(
        "gemma3_text",
        "Gemma3",
        GEMMA,
        {"query_pre_attn_scalar": 20, "layer_types": ["full_attention", "sliding_attention"]},
        {"rope_parameters": {"full_attention": {"rope_theta": 5e4}, "sliding_attention": {"rope_theta": 300.0}}},
    ),
    "gemma3-vision": Case(
        "gemma3", "Gemma3ForConditionalGeneration", GEMMA | scaled("linear", factor=8.0) | {"num_hidden_layers": 7}
    ),
    "gemma3-27b": causal("gemma3_text", "Gemma3", GEMMA, GEMMA_27B, {"num_hidden_layers": 62}),
    "phi3": causal("phi3", "Phi3", SLIDING),
    "phi3-long": causal("phi3", "Phi3", longrope(6, 32), {"partial_rotary_factor": 0.75}),
    "phi3-short": causal("phi3", "Phi3", longrope(8, 128), context=128),
    "minicpm": causal("minicpm", "MiniCPM", MINICPM, in_transformers=False),
    "falcon-7b": causal("falcon", "Falcon", {"multi_query": True, "parallel_attn": True, "bias": False}),
    "mixtral": causal("mixtral", "Mixtral", MIXTURE),
    "qwen2-moe": causal("qwen2_moe", "Qwen2Moe", QWEN_MIXTURE, {"shared_expert_intermediate_size": 128}),
    "qwen3-moe": causal("qwen3_moe", "Qwen3Moe", QWEN_MIXTURE, {"head_dim": 32, "norm_topk_prob": True}),
    "qwen3-moe-unnormalised": causal("qwen3_moe", "Qwen3Moe", QWEN_MIXTURE),
    "gpt-oss": causal("gpt_oss", "GptOss", GPT_OSS),
    "gpt-oss-mxfp4": causal("gpt_oss", "GptOss", GPT_OSS, {"quantization_config": {"quant_method": "mxfp4"}}),
    "smallthinker": causal("smallthinker", "SmallThinker", SMALLTHINKER, in_transformers=False),
    "smallthinker-windows": causal(
        "smallthinker", "SmallThinker", SMALLTHINKER, SMALLTHINKER_WINDOWS, tokens=4600, in_transformers=False
    ),
}


def linear(name: str, outputs: int, inputs: int, biased: bool = False) -> Shapes:
    yield name + ".weight", (outputs, inputs)
    if biased:
        yield name + ".bias", (outputs,)


def gated(names: list[str], neurons: int, biased: bool = False) -> Shapes:
    """The names are those of gate, up and down."""
    for name, shape in zip(names, [(neurons, WIDTH), (neurons, WIDTH), (WIDTH, neurons)], strict=True):
        yield from linear(name, *shape, biased)


def projections(module: str) -> list[str]:
    return [f"{module}.{role}_proj" for role in ("gate", "up", "down")]


def attention_shapes(family: str, config: Config) -> Shapes:
    size = config.get("head_dim", WIDTH // config["num_attention_heads"])
    queries, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    biased = config.get("attention_bias", family == "gpt_oss")
    yield from linear("self_attn.o_proj", WIDTH, queries, biased)
    for role, rows in ({"qkv": queries + 2 * keys} if family == "phi3" else dict(q=queries, k=keys, v=keys)).items():
        yield from linear(f"self_attn.{role}_proj", rows, WIDTH, biased or family.startswith("qwen2"))
    if family.startswith(("qwen3", "gemma3")):
        yield from ((f"self_attn.{role}_norm.weight", (size,)) for role in "qk")
    if family == "gpt_oss":
        yield "self_attn.sinks", (config["num_attention_heads"],)


def gpt_oss_shapes(packed: bool) -> Shapes:
    yield from linear("mlp.router", EXPERTS, WIDTH, True)
    for name, outputs, inputs in (("gate_up_proj", 2 * NEURONS, WIDTH), ("down_proj", WIDTH, NEURONS)):
        yield f"mlp.experts.{name}_bias", (EXPERTS, outputs)
        if packed:
            yield f"mlp.experts.{name}_blocks", (EXPERTS, outputs, inputs // 32, 16)
            yield f"mlp.experts.{name}_scales", (EXPERTS, outputs, inputs // 32)
        else:
            yield f"mlp.experts.{name}", (EXPERTS, inputs, outputs)


def network_shapes(family: str, config: Config) -> Shapes:
    if family == "gpt_oss":
        yield from gpt_oss_shapes("quantization_config" in config)
    elif family == "phi3":
        yield from linear("mlp.gate_up_proj", 2 * NEURONS, WIDTH)
        yield from linear("mlp.down_proj", WIDTH, NEURONS)
    elif family in ("mixtral", "smallthinker"):
        router, *roles = ("gate", "w1", "w3", "w2") if family == "mixtral" else ("primary_router", "gate", "up", "down")
        yield from linear("block_sparse_moe." + router, EXPERTS, WIDTH)
        for expert in range(EXPERTS):
            yield from gated([f"block_sparse_moe.experts.{expert}.{role}" for role in roles], NEURONS)
    elif family.endswith("_moe"):
        yield from linear("mlp.gate", EXPERTS, WIDTH)
        for expert in range(EXPERTS):
            yield from gated(projections(f"mlp.experts.{expert}"), config["moe_intermediate_size"])
    else:
        yield from gated(projections("mlp"), NEURONS, config.get("mlp_bias", False))
    if family == "qwen2_moe":
        yield from gated(projections("mlp.shared_expert"), config["shared_expert_intermediate_size"])
        yield from linear("mlp.shared_expert_gate", 1, WIDTH)


def falcon_shapes(config: Config) -> Shapes:
    yield "transformer.word_embeddings.weight", (len(SPELLINGS), WIDTH)
    layers = [f"transformer.h.{number}." for number in range(config["num_hidden_layers"])]
    for norm in ("transformer.ln_f", *(layer + "input_layernorm" for layer in layers)):
        yield from ((f"{norm}.{part}", (WIDTH,)) for part in ("weight", "bias"))
    for layer in layers:
        head_size = WIDTH // config["num_attention_heads"]
        yield from linear(layer + "self_attention.query_key_value", WIDTH + 2 * head_size, WIDTH)
        yield from linear(layer + "self_attention.dense", WIDTH, WIDTH)
        yield from linear(layer + "mlp.dense_h_to_4h", 4 * WIDTH, WIDTH)
        yield from linear(layer + "mlp.dense_4h_to_h", WIDTH, 4 * WIDTH)


def shapes_of(case: Case) -> Shapes:
    family, config = case.model_type, case.text_config
    if family == "falcon":
        yield from falcon_shapes(config)
        return
    is_gemma = family.startswith("gemma")
    model = "language_model.model." if family == "gemma3" else "model."
    if family == "gemma3":
        yield "multi_modal_projector.mm_input_projection_weight", (8, WIDTH)
        yield "vision_tower.vision_model.post_layernorm.bias", (8,)
    yield model + "embed_tokens.weight", (len(SPELLINGS), WIDTH)
    yield model + "norm.weight", (WIDTH,)
    if not config.get("tie_word_embeddings", is_gemma):
        yield from linear("lm_head", len(SPELLINGS), WIDTH)
    places = ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if is_gemma else [])]
    norms = [(place + "_layernorm.weight", (WIDTH,)) for place in places]
    for number in range(config["num_hidden_layers"]):
        for name, shape in (*norms, *attention_shapes(family, config), *network_shapes(family, config)):
            yield f"{model}layers.{number}.{name}", shape


def weights_of(case: Case, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    random = np.random.RandomState(zlib.crc32(name.encode()))  # whose stream NumPy never changes
    # gpt-oss's gate and up must reach their limit of 7.
    gain = 4 if "experts.gate_up_proj" in name else 1 / 16 if "experts.down_proj" in name else 1
    if name.endswith("_blocks"):
        return random.randint(0, 256, shape).astype(np.uint8)
    if name.endswith("_scales"):
        return np.asarray(random.randint(121, 124, shape) + np.log2(gain), np.uint8)
    normal = random.standard_normal(shape)
    if name.endswith("sinks"):
        values = 2 + normal
    elif name.endswith("bias"):
        values = normal / 3
    elif len(shape) == 1:
        values = (0 if case.model_type.startswith("gemma") else 1) + normal / 4
    else:
        values = normal * (1 / 4 if "embed" in name else gain / np.sqrt(shape[1]))
    return np.asarray(values, np.float32)


def write_safetensors(path: Path, tensors: dict[str, NDArray[Any]]) -> None:
    header: Config = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        dtype = "U8" if tensor.dtype == np.uint8 else "F32"
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [end, end := end + tensor.nbytes]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(tensor.tobytes() for tensor in tensors.values()))


def write_checkpoint(case: Case, folder: Path) -> Path:
    """Neighbouring tensors go to different shards, so each stack of experts comes from all of them."""
    shapes = dict(shapes_of(case))
    shards = {name: f"model-{place % 4 + 1:05}-of-00004.safetensors" for place, name in enumerate(shapes)}
    folder.mkdir(parents=True)
    for shard in set(shards.values()):
        names = [name for name in shapes if shards[name] == shard]
        write_safetensors(folder / shard, {name: weights_of(case, name, shapes[name]) for name in names})
    tokenizer = {
        "added_tokens": [],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "model": {"type": "BPE", "vocab": {word: token for token, word in enumerate(SPELLINGS)}, "merges": []},
    }
    files = {
        "config.json": case.config,
        "model.safetensors.index.json": {"metadata": {}, "weight_map": shards},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"add_bos_token": True},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
