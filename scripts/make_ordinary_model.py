#!/usr/bin/env python3
"""Write a synthetic dense model or mixture of experts, typed as llama.cpp's recipes would. Needs NumPy only.

The codes are random, so it serves for speed alone. The first 32 channels of the residual stream are
constant, which gives each expert a bias of its own: --skew is their deviation, beside a deviation of
1 from token to token. One token's choice says nothing of the next one's, as it would in a real text.

    make_ordinary_model.py llama-7b DIR --type q5_k_m      DIR/llama-7b.q5_k_m.gguf
    make_ordinary_model.py qwen3moe-15b DIR                DIR/qwen3moe-15b.q4_k_m.gguf
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from make_model import BRANCH, CONSTANT
from model_shapes import MIXTURES, SHAPES, Shape, file_name
from model_writer import F32, IQ4_XS, Q4_0, Q4_K, Q5_K, Q6_K, Q8_0, Tensor, encode, metadata, random_blocks, write_gguf

# general.file_type, and the types of most matrices, of the output, and of the values and `down` in half of the layers.
RECIPES = {
    "q4_0": (2, Q4_0, Q6_K, Q4_0),
    "q8_0": (7, Q8_0, Q8_0, Q8_0),
    "q4_k_m": (15, Q4_K, Q6_K, Q6_K),
    "q5_k_m": (17, Q5_K, Q6_K, Q6_K),
    "iq4_xs": (30, IQ4_XS, Q6_K, IQ4_XS),
}


class Weights:
    def __init__(self, shape: Shape, recipe: str, skew: float, seed: int) -> None:
        self.shape = shape
        _, self.kind, self.output_kind, self.finer_kind = RECIPES[recipe]
        self.rng = np.random.default_rng(seed)
        self.made: dict[tuple[str, int], Tensor] = {}
        embedding = self.rng.standard_normal((shape.vocab, shape.width), np.float32)
        embedding[:, :CONSTANT] = 1
        self.embedding = encode(embedding, Q8_0 if self.kind == Q8_0 else Q4_0)
        self.routers = self.rng.normal(0, shape.width**-0.5, (shape.layers, shape.experts, shape.width))
        self.routers[:, :, :CONSTANT] = self.rng.normal(0, skew, (shape.layers, shape.experts, 1)) / CONSTANT
        if shape.experts:
            scores = self.routers @ embedding[:2048].T
            counts = np.sort((scores >= np.sort(scores, 1)[:, [-shape.chosen]]).sum(2), None)
            print(f"the hottest quarter of the experts gets {counts[-len(counts) // 4 :].sum() / counts.sum():.0%}")

    def matrix(self, name: str, kind: int, rows: int, columns: int, experts: int = 0) -> Tensor:
        """Every layer stores the same."""
        if (name, kind) not in self.made:
            is_branch = name in ("attn_output", "ffn_down")
            deviation = (BRANCH if is_branch else 1) * columns**-0.5
            tensor = random_blocks(self.rng, kind, max(experts, 1) * rows, columns, deviation)
            if is_branch:
                tensor.data.reshape(max(experts, 1), rows, -1)[:, :CONSTANT] = 0
            self.made[name, kind] = replace(tensor, experts=experts)
        return self.made[name, kind]

    def layer(self, number: int) -> Iterator[tuple[str, Tensor]]:
        shape, eighth = self.shape, self.shape.layers // 8
        is_finer = not eighth <= number < 7 * shape.layers // 8 or (number - eighth) % 3 == 2
        finer = self.finer_kind if is_finer else self.kind
        queries = shape.heads * shape.head_size
        for name in ("attn_norm", "ffn_norm"):
            yield name, ones(shape.width)
        for name, kind, rows, columns in (
            ("attn_q", self.kind, queries, shape.width),
            ("attn_k", self.kind, shape.kv_width, shape.width),
            ("attn_v", finer, shape.kv_width, shape.width),
            ("attn_output", self.kind, shape.width, queries),
        ):
            yield name, self.matrix(name, kind, rows, columns)
        if shape.experts:
            yield from ((name, ones(shape.head_size)) for name in ("attn_q_norm", "attn_k_norm"))
            yield "ffn_gate_inp", encode(self.routers[number], F32)
        for name, kind, rows, columns in (
            ("ffn_gate", self.kind, shape.neurons, shape.width),
            ("ffn_up", self.kind, shape.neurons, shape.width),
            ("ffn_down", finer, shape.width, shape.neurons),
        ):
            yield name + ("_exps" if shape.experts else ""), self.matrix(name, kind, rows, columns, shape.experts)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        yield "token_embd.weight", self.embedding
        yield "output_norm.weight", ones(self.shape.width)
        yield "output.weight", self.matrix("output", self.output_kind, self.shape.vocab, self.shape.width)
        for number in range(self.shape.layers):
            yield from ((f"blk.{number}.{name}.weight", tensor) for name, tensor in self.layer(number))


def ones(count: int) -> Tensor:
    return encode(np.ones((1, count)), F32)


def main() -> None:
    shapes = {name: shape for name, shape in SHAPES.items() if shape.arch == "llama"} | MIXTURES
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=shapes)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--type", choices=RECIPES, default="q4_k_m")
    parser.add_argument("--skew", type=float, default=0.7, help="of the routing; 0 makes all experts alike")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    shape = shapes[args.shape]
    keys = metadata(args.shape, shape, RECIPES[args.type][0])
    if shape.experts:
        sizes = {"count": shape.experts, "used_count": shape.chosen, "feed_forward_length": shape.neurons}
        keys |= {f"{shape.arch}.expert_{name}": size for name, size in sizes.items()}
    args.folder.mkdir(parents=True, exist_ok=True)
    path = args.folder / file_name(args.shape, args.type, dense=True)
    write_gguf(path, b"GGUF", keys, Weights(shape, args.type, args.skew, args.seed).tensors)
    print(path)


if __name__ == "__main__":
    main()
