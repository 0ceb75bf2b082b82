#!/usr/bin/env python3
"""Write the logits that tests/architectures expects of the tiny checkpoints. None of our programs takes part.

It needs torch and transformers. MiniCPM and SmallThinker are not in transformers, so theirs come from llama.cpp: its
own converter, and llama-debug.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from programs import ROOT, Failure, existing, run
from tiny_checkpoints import BOS, CASES, COLUMNS, FIRST_BYTE, SPELLINGS, Case, letters, tokens_of, write_checkpoint
from transformers import AutoModelForCausalLM, Mxfp4Config


def logits_in_transformers(case: Case, folder: Path) -> NDArray[Any]:
    options = {"quantization_config": Mxfp4Config(dequantize=True)} if "quantization_config" in case.config else {}
    # Only the eager attention has soft caps and sinks.
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager", **options)
    with torch.no_grad():
        logits = model.float()(torch.tensor([tokens_of(letters(case.tokens - 1))])).logits[0]
    return np.asarray(logits[case.positions])


def convert_with_llama_cpp(source: Path, case: Case, folder: Path) -> Path:
    """Its converter accepts only the vocabularies that it has seen, so ours is written for it."""
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    import conversion
    import gguf

    def set_vocab(model: Any) -> None:
        kinds = [gguf.TokenType.CONTROL] * FIRST_BYTE + [gguf.TokenType.BYTE] * 256 + [gguf.TokenType.NORMAL]
        model.gguf_writer.add_tokenizer_model("llama")
        model.gguf_writer.add_token_list(SPELLINGS)
        model.gguf_writer.add_token_types(kinds)
        model.gguf_writer.add_bos_token_id(BOS)
        model.gguf_writer.add_add_space_prefix(False)

    converter = conversion.get_model_class(case.model_class)
    converter.set_vocab = set_vocab
    converter(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf").write()
    return folder / "model.gguf"


def logits_in_llama_cpp(program: Path, case: Case, model: Path) -> NDArray[Any]:
    """The program saves only a prompt's last row."""
    rows = []
    for position in case.positions:
        with tempfile.TemporaryDirectory() as output:
            room = case.context or case.text_config["max_position_embeddings"]
            settings = ["-t", 1, "-c", room, "-b", room, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup"]
            prompt = letters(case.tokens - 1)[:position]
            run(program, "-m", model, *settings, "-p", prompt, "--save-logits", "--logits-output-dir", output)
            rows.append(np.fromfile(Path(output) / f"llamacpp-{model.stem}.bin", np.float32))
    return np.stack(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"the cases to renew (default: all of {', '.join(CASES)})")
    parser.add_argument("--llama-cpp", type=existing, help="its source folder")
    parser.add_argument("--llama-debug", type=Path, default="llama-debug", help="that program")
    parser.add_argument("--output", type=Path, default=ROOT / "tests/architectures/expected.npz")
    args = parser.parse_args()
    if unknown := set(args.names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")

    expected = dict(np.load(args.output)) if args.names and args.output.exists() else {}
    for name in args.names or CASES:
        case = CASES[name]
        if not case.in_transformers and args.llama_cpp is None:
            raise Failure(f"{name} needs --llama-cpp")
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_checkpoint(case, Path(scratch) / name)
            if case.in_transformers:
                logits = logits_in_transformers(case, folder)
            else:
                logits = logits_in_llama_cpp(
                    args.llama_debug, case, convert_with_llama_cpp(args.llama_cpp, case, folder)
                )
        expected[name] = logits[:, COLUMNS]
        print(f"{name}: logits with a deviation of {logits.std():.2f}", flush=True)
    np.savez(args.output, **expected)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
