#!/usr/bin/env python3
"""Measure powerinferd beside peers that are already built, and print the ratios.

Each round runs every program once, one after the other, and a ratio compares runs of the same
round: a shared machine's speed drifts by more than the differences in question.
scripts/make_model.py writes the two models.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Figures = dict[str, float]
RATIOS = [
    ("dense decode", "ik decode"),
    ("sparse decode", "ik decode"),
    ("sparse decode", "PowerInfer decode"),
    ("dense prompt", "ik prompt"),
    ("sparse prompt", "ik prompt"),
]


def run_json(*command: object) -> Any:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


@dataclass
class Daemon:
    programs: Path
    socket: Path
    pid: int

    def pi(self, command: str, *arguments: object) -> Any:
        return run_json(self.programs / "pi", command, "--socket", self.socket, "--json", *arguments)

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024

    def ask_overhead_ms(self, model: Path) -> float:
        start = time.perf_counter()
        timings = self.pi("ask", "-m", model, "--raw", "--no-stdin", "-n", 1, "Hello")["timings"]
        return (time.perf_counter() - start) * 1000 - float(timings["prompt_ms"] + timings["decode_ms"])


@contextmanager
def own_daemon(programs: Path, threads: int) -> Iterator[Daemon]:
    """A daemon with a socket, a store and settings of its own."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder) / "socket"
        # `pi ask` keeps its last exchange there.
        os.environ["XDG_STATE_HOME"] = os.environ["XDG_CONFIG_HOME"] = folder
        flags = ["--socket", str(socket), "--models-dir", folder, "--threads", str(threads)]
        with subprocess.Popen([programs / "powerinferd", *flags], stderr=subprocess.PIPE, text=True) as process:
            try:
                assert process.stderr is not None
                if not any(" serves " in line for line in process.stderr):
                    sys.exit(f"{programs / 'powerinferd'} did not start; run it by hand to see why")
                yield Daemon(programs, socket, process.pid)
            finally:
                process.terminate()


def measure_ours(name: str, model: Path, args: argparse.Namespace) -> Figures:
    with own_daemon(args.programs, args.threads) as daemon:
        result = daemon.pi("bench", "-m", model, "-p", args.prompt, "-n", args.decode, "-r", 1, "--no-roof")
        cache = daemon.pi("show", model)["kv_bytes_per_token"] * max(args.prompt, args.decode)
        memory = (daemon.peak_bytes() - cache) / model.stat().st_size
        roof = daemon.pi("bench", "-m", model, "-p", 0, "-n", 0)["roof_bytes_per_second"]
        overhead = statistics.median(daemon.ask_overhead_ms(model) for _ in range(3))
    decode = result["decode"]
    return {
        f"{name} prompt": result["prompt"]["tokens_per_second"],
        f"{name} decode": decode["tokens_per_second"],
        f"{name} GB read a token": decode["bytes_per_token"] / 1e9,
        f"{name} memory roof, GB/s": roof / 1e9,
        f"{name} share of the roof": decode["tokens_per_second"] * decode["bytes_per_token"] / roof,
        f"{name} peak memory less keys and values / file": memory,
        f"{name} pi ask overhead, ms": overhead,
    }


def measure_peer(name: str, program: Path, model: Path, *flags: object) -> Figures:
    tests = run_json(program, "-m", model, "-r", 1, "-o", "json", *flags)
    return {f"{name} {'prompt' if test['n_prompt'] else 'decode'}": test["avg_ts"] for test in tests}


def measure_round(args: argparse.Namespace) -> Figures:
    shared = ["-t", args.threads, "-n", args.decode]
    figures = measure_ours("dense", args.dense, args)
    if args.ik:
        figures |= measure_peer("ik", args.ik, args.dense, *shared, "-p", args.prompt, "-rtr", 1)
    figures |= measure_ours("sparse", args.sparse, args)
    if args.powerinfer:
        figures |= measure_peer("PowerInfer", args.powerinfer, args.sparse, *shared, "-p", 0, "-ngl", 0)
    return figures | {f"{a} / {b}": figures[a] / figures[b] for a, b in RATIOS if b in figures}


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dense", type=existing, required=True, help="an ordinary GGUF file")
    parser.add_argument("--sparse", type=existing, required=True, help="a PowerInfer GGUF file of the same shape")
    parser.add_argument("--ik", type=existing, help="ik_llama.cpp's llama-bench")
    parser.add_argument("--powerinfer", type=existing, help="the original PowerInfer's llama-bench")
    parser.add_argument("--programs", type=existing, default=str(Path(__file__).parent.parent / "build/bin"))
    parser.add_argument("--threads", type=positive, help="for every program; by default, powerinferd's own choice")
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--prompt", type=positive, default=128, help="tokens")
    parser.add_argument("--decode", type=positive, default=32, help="tokens")
    args = parser.parse_args()
    if args.threads is None:
        with own_daemon(args.programs, 0) as daemon:
            args.threads = daemon.pi("bench", "-m", args.sparse, "-p", 0, "-n", 0, "--no-roof")["threads"]

    history: dict[str, list[float]] = defaultdict(list)
    for number in range(args.rounds):
        print(f"round {number + 1} of {args.rounds}, {args.threads} threads", file=sys.stderr)
        for name, value in measure_round(args).items():
            history[name].append(value)
    print("| figure (rates in tokens a second) | median | range |\n|---|---|---|")
    for name, values in history.items():
        print(f"| {name} | {statistics.median(values):.2f} | {min(values):.2f} to {max(values):.2f} |")


if __name__ == "__main__":
    main()
