"""The shapes that make_model.py writes, and what their files will take. This needs no NumPy."""

from dataclasses import dataclass

BYTES_PER_WEIGHT = {"q4_0": 18 / 32, "f16": 2.0}


@dataclass(frozen=True)
class Shape:
    arch: str
    width: int
    neurons: int
    layers: int
    heads: int
    kv_heads: int
    vocab: int
    rank: int  # of a predictor
    experts: int = 0  # `neurons` are then those of each
    chosen: int = 0
    own_head_size: int = 0

    @property
    def head_size(self) -> int:
        return self.own_head_size or self.width // self.heads

    @property
    def kv_width(self) -> int:
        return self.head_size * self.kv_heads

    def layer_bytes(self, kind: str, dense: bool) -> int:
        """Of its matrices."""
        attention = 2 * self.width * (self.width + self.kv_width)
        network = (2 if self.arch == "falcon" else 3) * self.neurons * self.width
        predictor = 0 if dense else self.rank * (self.width + self.neurons)
        return round((attention + network + predictor) * BYTES_PER_WEIGHT[kind])

    def output_bytes(self, kind: str) -> int:
        quantised = 210 / 256 if self.arch == "llama" else 34 / 32
        return round(self.vocab * self.width * (quantised if kind == "q4_0" else 2))

    def file_bytes(self, kind: str, dense: bool) -> int:
        """Without its vectors and its vocabulary, which add under a thousandth to a real shape."""
        embedding = round(self.vocab * self.width * BYTES_PER_WEIGHT[kind])
        return embedding + self.layers * self.layer_bytes(kind, dense) + self.output_bytes(kind)

    def making_bytes(self) -> int:
        """The memory that make_model.py needs, at most."""
        return 12 * self.width * max(self.vocab + self.neurons, 2 * self.neurons) + (200 << 20)


SHAPES = {
    "llama-tiny": Shape("llama", 256, 768, 4, 4, 2, 512, 96),  # of no published model; for the emulated device
    "llama-1b": Shape("llama", 2048, 5632, 22, 32, 4, 32000, 512),
    "llama-7b": Shape("llama", 4096, 11008, 32, 32, 32, 32000, 1024),
    "llama-13b": Shape("llama", 5120, 13824, 40, 40, 40, 32000, 1280),
    "falcon-40b": Shape("falcon", 8192, 32768, 60, 128, 8, 65024, 1152),
}

MIXTURES = {
    "qwen3moe-15b": Shape("qwen3moe", 2048, 768, 24, 32, 4, 151936, 0, 128, 8, 128),  # half of Qwen3-30B-A3B's layers
    # The same routing, and the same share of bytes outside the experts, for the emulated device.
    "qwen3moe-narrow": Shape("qwen3moe", 256, 256, 8, 8, 1, 16384, 0, 128, 8, 128),
}


def file_name(shape: str, kind: str, dense: bool) -> str:
    return f"{shape}.{kind}{'' if dense else '.powerinfer'}.gguf"
