"""Tiny models whose replies are known."""

import struct

import numpy as np

WIDTH = 32
CONTEXT = 1024
CONTROL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
BOS = 1
FIRST_BYTE = len(CONTROL)

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def tool_template(call, opening=""):
    """ChatML with tools, in which `call` writes the calls of the message m."""
    return (
        "{% if tools %}{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}" + opening + "\n{{ m.content }}"
        "{% if m.tool_calls %}" + call + "{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    )


TAGGED = tool_template("{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}")
BARE = tool_template(
    "{% set f = m.tool_calls[0].function %}{{ {'name': f.name, 'parameters': f.arguments} | tojson }}",
    "<|end_header_id|>",
)
LISTED = tool_template(
    "[TOOL_CALLS]{{ m.tool_calls | map(attribute='function') | list | tojson }}"
    "{% if m.tool_calls[0].id | length != 9 %}{{ raise_exception('an id has 9 letters') }}{% endif %}"
)
NAMED = tool_template(
    "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}{% endfor %}"
)


def encoded(value):
    """GGUF's number for its type, and its bytes."""
    if isinstance(value, list):
        items = [encoded(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kind, code = {bool: (7, "?"), int: (5, "i"), float: (6, "f")}[type(value)]
    return kind, struct.pack("<" + code, value)


class Model:
    """A llama of one layer. Each token of the script leads to the next, and every other token to the first."""

    def __init__(self, script, template=CHATML, control=(), added=(), words=()):
        spellings = [*CONTROL, *(f"<0x{byte:02X}>" for byte in range(256))]
        spellings += dict.fromkeys(word for word in (*control, *added, *script, *words, "▁") if word not in spellings)
        self.ids = {spelling: token for token, spelling in enumerate(spellings)}
        types = [3 if word in (*CONTROL, *control) else 4 if word in added else 1 for word in spellings]
        types[FIRST_BYTE : FIRST_BYTE + 256] = [6] * 256
        self.keys = {
            "general.architecture": "llama",
            "llama.block_count": 1,
            "llama.embedding_length": WIDTH,
            "llama.feed_forward_length": WIDTH,
            "llama.attention.head_count": 1,
            "llama.context_length": CONTEXT,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": spellings,
            "tokenizer.ggml.token_type": types,
            "tokenizer.ggml.scores": [0.0] * len(spellings),
            "tokenizer.chat_template": template,
        }
        embedding, output = np.zeros((2, len(spellings), WIDTH))
        for word, token in self.ids.items():
            embedding[token, (script.index(word) + 1) % len(script) if word in script else 0] = 1
        for place, word in enumerate(script):
            output[self.ids[word], place] = 10
        self.tensors = {"token_embd": embedding, "output": output, "output_norm": np.ones(WIDTH)}
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            self.tensors[f"blk.0.{name}"] = np.zeros((WIDTH, WIDTH))
        for name in ("attn_norm", "ffn_norm"):
            self.tensors[f"blk.0.{name}"] = np.ones(WIDTH)

    def write(self, path):
        head = b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))
        for key, value in self.keys.items():
            kind, data = encoded(value)
            head += encoded(key)[1] + struct.pack("<I", kind) + data
        weights = b""
        for name, tensor in self.tensors.items():
            shape = struct.pack(f"<I{tensor.ndim}Q", tensor.ndim, *reversed(tensor.shape))
            head += encoded(name + ".weight")[1] + shape + struct.pack("<IQ", 0, len(weights))
            weights += tensor.astype("<f4").tobytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(head + bytes(-len(head) % 32) + weights)
        return path


def counting(**options):
    return Model(["▁one", "▁two", "▁three", "▁four", "<|im_end|>"], **options)


def endless():
    return Model(["▁tick", "▁tock", "▁tick"])


FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]


def coder():
    """It says ` no` unless it is asked for a middle."""
    return Model(["▁no", "</s>", "<|fim_middle|>", "a", "▁+", "<0x0A>", "é", "<|file_sep|>", "▁more"], control=FIM)


def noisy(words=(), **options):
    """Random weights. Some of its tokens span the parts of JSON, or a character's bytes."""
    model = Model(
        ["▁"],
        words=['",', '":', '"}', '"]', "},", '{"', "[[", "12", "e5", "é", "▁😀", '\\"', "true", *words],
        **options,
    )
    random = np.random.default_rng(1)
    for name, tensor in model.tensors.items():
        model.tensors[name] = tensor if tensor.ndim == 1 else random.normal(0, 0.2, tensor.shape)
    return model
