#!/usr/bin/env python3
"""Quantise a model to each weight type, and compare perplexity and logits with llama.cpp's on the same file.

A type passes if the perplexities are within 0.5%, and if the two programs' predictions are closer to each other than
quantising has moved llama.cpp's from those at F16. Both distances are mean KL divergences over the first chunk. The
model's rows must be multiples of 256, as gpt2's are. llama-quantize leaves its embedding and output matrix in F16.

From a --step of 32, a llama.cpp with BLAS multiplies in floats. Only powerinferd then rounds activations to 8 bits,
which can move the predictions more than Q8_0's weights do.
"""

import argparse
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from programs import ROOT, Daemon, Failure, existing, own_daemon, positive, run

TYPES = "Q8_0 Q6_K Q5_1 Q5_K Q5_0 Q4_1 Q4_K Q4_0 IQ4_NL IQ4_XS MXFP4 Q3_K Q2_K".split()
PERPLEXITY_TOLERANCE = 0.005


@dataclass
class Scored:
    """Of the second half of each chunk, as llama-perplexity has it."""

    chunks: list[list[int]]
    perplexity: float
    log_probabilities: np.ndarray  # a row for each scored position of the first chunk


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """llama.cpp's file holds no logit more than 16 under the largest, so both programs' are raised to that."""
    shifted = np.maximum(logits - logits.max(1, keepdims=True), -16)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def divergence(a: Scored, b: Scored) -> float:
    return float((np.exp(a.log_probabilities) * (a.log_probabilities - b.log_probabilities)).sum(1).mean())


def score_with_llama_cpp(args: argparse.Namespace, model: Path, scratch: Path) -> Scored:
    saved = scratch / "logits"
    sizes = ["-ub", args.step, "-c", args.context, "--chunks", args.chunks, "-t", args.threads]
    output = run(args.llama_cpp / "llama-perplexity", "-m", model, "-f", args.text, *sizes, "--save-all-logits", saved)
    running = re.findall(r"\[\d+\]([\d.]+),", output)
    if not running:
        raise Failure(f"llama-perplexity gave no perplexity; is the text long enough? It said: {output[-200:]!r}")
    with saved.open("rb") as file:
        file.seek(len("_logits_"))
        context, vocabulary, chunks = np.fromfile(file, np.int32, 3).tolist()
        tokens = np.fromfile(file, np.int32, chunks * context).reshape(chunks, context)
        row = np.dtype([("step", "f4"), ("least", "f4"), ("levels", "u2", vocabulary + vocabulary % 2)])
        rows = np.fromfile(file, row, context - 1 - context // 2)
    logits = rows["levels"][:, :vocabulary] * rows["step"][:, None].astype(np.float64)
    return Scored(tokens.tolist(), float(running[-1]), log_softmax(logits))


def score_with_daemon(daemon: Daemon, model: Path, chunks: list[list[int]]) -> Scored:
    start = daemon.call("tokenize", model=model, text="")["tokens"]  # any BOS takes the place of a chunk's first token
    half = len(chunks[0]) // 2
    results = [
        daemon.call("score", model=model, tokens=start + chunk[len(start) :], logits=index == 0)
        for index, chunk in enumerate(chunks)
    ]
    perplexity = np.exp(-np.mean([result["logprobs"][half:] for result in results]))
    return Scored(chunks, float(perplexity), log_softmax(np.array(results[0]["logits"][half:-1])))


def quantise(args: argparse.Namespace, daemon: Daemon, source: Path, kind: str, scratch: Path) -> Path:
    if args.writer == "pi":
        model = Path(daemon.call("prepare", model=source, type=kind, name=kind.lower())["path"])
    else:
        model = scratch / f"{kind}.gguf"
        kept = ["--token-embedding-type", "f16", "--output-tensor-type", "f16"]
        mixture = "MXFP4_MOE" if kind == "MXFP4" else kind
        run(args.llama_cpp / "llama-quantize", "--pure", *kept, source, model, mixture, args.threads)
    types = set(daemon.call("show", model=model)["types"]) - {"F32", "F16"}
    if kind not in types or (args.writer != "pi" and len(types) > 1):
        raise Failure(f"the {kind} file has {', '.join(sorted(types))}; take a model whose rows are multiples of 256")
    return model


def compare(args: argparse.Namespace, daemon: Daemon, scratch: Path) -> list[str]:
    """Prints a table, and returns the types that fail."""
    source = Path(daemon.call("prepare", model=args.model, type="F16", name="source")["path"])
    unquantised = score_with_llama_cpp(args, source, scratch)
    print(f"F16 has a perplexity of {unquantised.perplexity:.3f} in llama.cpp.\n")
    print("| type | llama.cpp | powerinferd | difference | KL between them | KL from F16 |\n" + "|---" * 6 + "|")
    failed = []
    for kind in args.types:
        model = quantise(args, daemon, source, kind, scratch)
        theirs = score_with_llama_cpp(args, model, scratch)
        ours = score_with_daemon(daemon, model, theirs.chunks)
        daemon.call("unload", model=model)
        model.unlink()
        difference = ours.perplexity / theirs.perplexity - 1
        apart, noise = divergence(theirs, ours), divergence(unquantised, theirs)
        figures = f"{theirs.perplexity:.3f} | {ours.perplexity:.3f} | {difference:+.2%} | {apart:.5f} | {noise:.5f}"
        print(f"| {kind} | {figures} |", flush=True)
        if not (abs(difference) <= PERPLEXITY_TOLERANCE and apart <= noise):
            failed.append(kind)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_cpp", type=existing, help="the folder of llama-quantize and llama-perplexity")
    parser.add_argument("model", type=existing, help="a safetensors folder, or an unquantised GGUF file")
    parser.add_argument("text", type=existing)
    parser.add_argument("--programs", type=existing, default=ROOT / "build/bin")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES, metavar="TYPE")
    parser.add_argument("--writer", choices=["llama.cpp", "pi"], default="llama.cpp", help="which one quantises")
    parser.add_argument("--context", type=positive, default=64, help="tokens in a chunk (default: %(default)s)")
    parser.add_argument("--chunks", type=positive, default=16, help="(default: %(default)s)")
    parser.add_argument("--step", type=positive, default=16, help="tokens in llama.cpp's steps (default: %(default)s)")
    parser.add_argument("--threads", type=positive, default=1, help="of each program (default: %(default)s)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, own_daemon(args.programs, "--threads", args.threads) as daemon:
        if failed := compare(args, daemon, Path(scratch)):
            sys.exit(f"powerinferd and llama.cpp disagree on {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
