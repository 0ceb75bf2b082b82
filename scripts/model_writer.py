"""Encodes the tensors of synthetic models, and writes their GGUF files."""

import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from model_shapes import Shape

F32, F16, Q4_0, Q8_0, Q4_K, Q5_K, Q6_K, IQ4_XS = 0, 1, 2, 8, 12, 13, 14, 23


@dataclass(frozen=True)
class Tensor:
    """Encoded rows: `data` holds one row of bytes for each row of `columns` values."""

    kind: int
    columns: int
    data: np.ndarray
    experts: int = 0  # if it is a stack of their matrices

    @property
    def dimensions(self) -> list[int]:
        rows = len(self.data)
        return [self.columns, *([rows // self.experts, self.experts] if self.experts else [rows] if rows > 1 else [])]

    def reordered(self, order: np.ndarray) -> "Tensor":
        return replace(self, data=self.data[order])


def encode_rows(matrix: np.ndarray, kind: int) -> np.ndarray:
    if kind in (F32, F16):
        return np.ascontiguousarray(matrix, "<f4" if kind == F32 else "<f2").view(np.uint8)
    blocks = np.ascontiguousarray(matrix, np.float32).reshape(-1, 32)
    peak = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    scale = peak / -8 if kind == Q4_0 else np.abs(peak) / 127
    steps = np.rint(blocks / np.where(scale == 0, 1, scale))
    if kind == Q4_0:
        nibbles = np.clip(steps + 8, 0, 15).astype(np.uint8)
        packed = nibbles[:, :16] | nibbles[:, 16:] << 4
    else:
        packed = steps.astype(np.int8).view(np.uint8)
    return np.hstack([scale.astype("<f2").view(np.uint8), packed]).reshape(len(matrix), -1)


def encode(matrix: np.ndarray, kind: int) -> Tensor:
    """A few rows at a time, which stay in the cache, and on every core."""
    with ThreadPoolExecutor() as pool:
        parts = pool.map(lambda first: encode_rows(matrix[first : first + 64], kind), range(0, len(matrix), 64))
        return Tensor(kind, matrix.shape[1], np.vstack(list(parts)))


def random_blocks(rng: np.random.Generator, kind: int, rows: int, columns: int, deviation: float) -> Tensor:
    """Random codes under equal scales, which takes no search."""

    def halves(*values: float) -> bytes:
        return struct.pack(f"<{len(values)}e", *(value * deviation for value in values))

    scales = bytes([1] * 8 + [0x11] * 4)
    values, before, codes, after = {
        Q4_0: (32, halves(1 / 4.6), 16, b""),
        Q8_0: (32, halves(1 / 74), 32, b""),
        Q4_K: (256, halves(1 / 4.6, 7.5 / 4.6) + scales, 128, b""),
        Q5_K: (256, halves(1 / 9.2, 15.5 / 9.2) + scales, 160, b""),
        Q6_K: (256, b"", 192, bytes([1] * 16) + halves(1 / 18.5)),
        IQ4_XS: (256, halves(1 / 68) + bytes([0xAA] * 2 + [0x11] * 4), 128, b""),
    }[kind]
    blocks = rng.integers(0, 256, (rows * columns // values, len(before) + codes + len(after)), np.uint8)
    blocks[:, : len(before)] = list(before)
    blocks[:, len(before) + codes :] = list(after)
    return Tensor(kind, columns, blocks.reshape(rows, -1))


def vocabulary(shape: Shape) -> dict[str, object]:
    if shape.arch != "falcon":
        tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        kinds = [2, 3, 3] + [6] * 256
        extra: dict[str, object] = {"model": "llama", "scores": [0.0] * shape.vocab}
        space = "▁"
    else:
        visible = [byte for byte in range(256) if 33 <= byte <= 126 or (byte >= 161 and byte != 173)]
        singles = [chr(byte) for byte in visible] + [chr(256 + i) for i in range(256 - len(visible))]
        tokens, kinds = ["<pad>", "<s>", "<|endoftext|>", *singles, "Ġw"], [3] * 3 + [1] * 257
        extra = {"model": "gpt2", "pre": "falcon", "merges": ["Ġ w"]}
        space = "Ġ"
    tokens += [f"{space}w{i}" for i in range(len(tokens), shape.vocab)]
    kinds += [1] * (shape.vocab - len(kinds))
    keys = extra | {"tokens": tokens, "token_type": kinds, "bos_token_id": 1, "eos_token_id": 2}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def metadata(name: str, shape: Shape, file_type: int) -> dict[str, object]:
    keys: dict[str, object] = {
        "context_length": 4096,
        "embedding_length": shape.width,
        "feed_forward_length": shape.neurons,
        "block_count": shape.layers,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "rope.dimension_count": shape.head_size,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        f"attention.layer_norm{'' if shape.arch == 'falcon' else '_rms'}_epsilon": 1e-5,
    }
    general = {"general.architecture": shape.arch, "general.name": f"synthetic {name}", "general.file_type": file_type}
    return general | {f"{shape.arch}.{key}": value for key, value in keys.items()} | vocabulary(shape)


def pack(value: object, in_array: bool = False) -> tuple[int, bytes]:
    """The GGUF type and bytes of a metadata value."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, float):
        return 6, struct.pack("<f", value)
    if isinstance(value, int):
        return 5 if in_array else 4, struct.pack("<I", value)
    assert isinstance(value, list)
    items = [pack(item, True) for item in value]
    return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)


def read_value(file: BinaryIO, kind: int) -> bytes:
    if kind == 8:
        length = file.read(8)
        return length + file.read(*struct.unpack("<Q", length))
    if kind != 9:
        return file.read((1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8)[kind])
    head = file.read(12)
    item, count = struct.unpack("<IQ", head)
    return head + b"".join(read_value(file, item) for _ in range(count))


def read_keys(file: BinaryIO) -> dict[str, tuple[int, bytes]]:
    """Those at the start of a GGUF file, as pack() would give them."""
    keys = {}
    for _ in range(struct.unpack("<16xQ", file.read(24))[0]):
        name, (kind,) = read_value(file, 8)[8:].decode(), struct.unpack("<I", file.read(4))
        keys[name] = kind, read_value(file, kind)
    return keys


def tokenizer_keys(path: Path) -> dict[str, tuple[int, bytes]]:
    with path.open("rb") as file:
        return {name: value for name, value in read_keys(file).items() if name.startswith("tokenizer.")}


def write_gguf(
    path: Path, magic: bytes, meta: dict[str, object], tensors: Callable[[], Iterator[tuple[str, Tensor]]]
) -> None:
    """It goes through the tensors twice, so that they need not all be in memory."""
    entries, offset = [], 0
    for name, tensor in tensors():
        dims = tensor.dimensions
        entries.append(pack(name)[1] + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, tensor.kind, offset))
        offset += -(-tensor.data.size // 32) * 32
    partial = path.with_suffix(".partial")
    with partial.open("wb") as out:
        out.write(magic + struct.pack("<IQQ", 3, len(entries), len(meta)))
        for key, value in meta.items():
            kind, data = pack(value)
            out.write(pack(key)[1] + struct.pack("<I", kind) + data)
        out.writelines(entries)
        for _, tensor in tensors():
            out.write(bytes(-out.tell() % 32))
            out.write(tensor.data.data)
    partial.replace(path)
