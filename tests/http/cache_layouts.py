"""Folders as huggingface_hub and Ollama lay them out."""

import hashlib
import json
import os
import struct

import numpy as np

MAIN = "a" * 40


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def add_snapshot(cache, repository, files, revision=MAIN, links=True):
    """Gives the snapshot's folder. Without links, as on Windows, the files lie in that."""
    folder = cache / "--".join(["models", *repository.split("/")])
    put(folder / "refs/main", MAIN.encode())
    snapshot = folder / "snapshots" / revision
    for name, content in files.items():
        path = put(snapshot / name, content)
        if links:
            blob = put(folder / "blobs" / hashlib.sha256(content).hexdigest(), content)
            path.unlink()
            path.symlink_to(os.path.relpath(blob, path.parent))
    return snapshot


def add_to_ollama(store, path, **layers):
    """`path` is the manifest's, below manifests/. Gives that file and the blobs."""
    entries, blobs = [], {}
    for kind, content in {"config": b"{}", **layers}.items():
        digest = hashlib.sha256(content).hexdigest()
        blobs[kind] = put(store / f"blobs/sha256-{digest}", content)
        media = f"application/vnd.ollama.image.{kind}"
        entries.append({"mediaType": media, "digest": f"sha256:{digest}", "size": len(content)})
    config = entries[0] | {"mediaType": "application/vnd.docker.container.image.v1+json"}
    manifest = {"schemaVersion": 2, "config": config, "layers": entries[1:] or None}
    return put(store / "manifests" / path, json.dumps(manifest).encode()), blobs


def checkpoint(model):
    """A model of models.py as the files of a checkpoint, with a shard for each tensor. Only its ids carry over."""
    names = {
        "token_embd": "model.embed_tokens",
        "output": "lm_head",
        "output_norm": "model.norm",
        "blk.0.attn_norm": "model.layers.0.input_layernorm",
        "blk.0.ffn_norm": "model.layers.0.post_attention_layernorm",
        "blk.0.attn_output": "model.layers.0.self_attn.o_proj",
        **{f"blk.0.attn_{part}": f"model.layers.0.self_attn.{part}_proj" for part in "qkv"},
        **{f"blk.0.ffn_{part}": f"model.layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")},
    }
    files, shards = {}, {}
    for number, (name, tensor) in enumerate(model.tensors.items(), 1):
        data = np.asarray(tensor, "<f4").tobytes()
        key = names[name] + ".weight"
        head = json.dumps({key: {"dtype": "F32", "shape": tensor.shape, "data_offsets": [0, len(data)]}}).encode()
        shards[key] = f"model-{number:05}-of-{len(names):05}.safetensors"
        files[shards[key]] = struct.pack("<Q", len(head)) + head + data
    vocabulary, width = model.tensors["token_embd"].shape
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "vocab_size": vocabulary,
        "max_position_embeddings": 64,
    }
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    tokenizer = {
        "added_tokens": [{"id": 256, "content": "<|endoftext|>", "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": {letter: token for token, letter in enumerate(alphabet)}, "merges": []},
    }
    texts = {
        "config.json": config,
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"eos_token": "<|endoftext|>"},
        "model.safetensors.index.json": {"weight_map": shards},
    }
    return files | {name: json.dumps(value).encode() for name, value in texts.items()}
