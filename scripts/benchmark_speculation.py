#!/usr/bin/env python3
"""Measure decoding with speculation against decoding without, and check that the tokens are the same.

It needs a real chat model: random weights soon repeat themselves, which flatters every draft.
"""

import argparse
import sys

from programs import ROOT, Daemon, Failure, Figures, existing, own_daemon, positive, run_rounds

FILE = """def mean(values):
    total = 0
    for value in values:
        total += value
    return total / len(values)


def variance(values):
    centre = mean(values)
    squares = [(value - centre) ** 2 for value in values]
    return sum(squares) / (len(values) - 1)


def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2


def describe(name, values):
    print(f"{name}: mean {mean(values):.2f}, median {median(values):.2f}")
    print(f"variance {variance(values):.2f} over {len(values)} samples")
"""
GIVEN = f"```python\n{FILE}```\n\n"
# Each has its temperature.
TASKS = {
    "docstrings": (
        GIVEN + "Write this file out again with a one-line docstring in each function. Keep the code as it is.",
        0.0,
    ),
    "rename": (GIVEN + "Rewrite this whole file, renaming the variable `total` to `result`.", 0.0),
    "explain": ("Explain why the sky is blue, and why sunsets are red.", 0.0),
    "story": ("Write a story about a lighthouse keeper who finds a map.", 0.8),
}


def measure_round(daemon: Daemon, args: argparse.Namespace) -> Figures:
    figures: Figures = {}
    drafting = {"draft_model": args.draft_model} if args.draft_model else {}
    for name, (question, temperature) in TASKS.items():
        params = {"model": args.model, "messages": [{"role": "user", "content": question}], "seed": 1}
        params |= {"temperature": temperature, "max_tokens": args.tokens}
        plain = daemon.call("generate", speculate=False, **params)
        quick = daemon.call("generate", speculate=True, **drafting, **params)
        if quick["tokens"] != plain["tokens"]:
            raise Failure(f"speculation changed the reply to the task {name}")
        figures[f"{name}: tokens"] = len(plain["tokens"])
        figures[f"{name}: drafted"] = quick["timings"].get("drafted_tokens", 0)
        figures[f"{name}: accepted"] = quick["timings"].get("accepted_tokens", 0)
        figures[f"{name}: speed-up"] = plain["timings"]["decode_ms"] / quick["timings"]["decode_ms"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=existing)
    parser.add_argument("--draft-model", type=existing)
    parser.add_argument("--programs", type=existing, default=str(ROOT / "build/bin"))
    parser.add_argument("--rounds", type=positive, default=9)
    parser.add_argument("--tokens", type=positive, default=256, help="the most in a reply")
    args = parser.parse_args()
    with own_daemon(args.programs, "--backend", "cpu") as daemon:
        for model in filter(None, (args.model, args.draft_model)):
            daemon.call("bench", model=model, prompt_tokens=0, decode_tokens=0, roof=False)
        run_rounds("figure", args.rounds, lambda: measure_round(daemon, args))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
