#!/usr/bin/env python3
"""Measure prompts and decoding on the CPU beside peers that are already built, and print the ratios.

Each round runs every program once, one after the other, and a ratio compares runs of the same
round: a shared machine's speed drifts by more than the differences in question.
scripts/make_model.py and scripts/make_ordinary_model.py write the models.

With --cgroup, everything runs in that control group, whose memory limit you have set under the
file's size. Each program then starts with none of the file in memory, runs twice, and is judged by
its second run. The peers do not repack, since their copies would not fit.
"""

import argparse
import os
import shlex
import sys
import time
from pathlib import Path

from programs import (
    ROOT,
    Daemon,
    Failure,
    Figures,
    bring_into_cache,
    existing,
    llama_bench,
    own_daemon,
    positive,
    run_rounds,
)

PHASES = ("prompt", "decode")


def arrange_pages(model: Path, args: argparse.Namespace) -> None:
    """So that no program pays for what the one before it has left."""
    if not args.cgroup:
        return bring_into_cache(model)
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def ask_overhead_ms(daemon: Daemon, model: Path) -> float:
    start = time.perf_counter()
    timings = daemon.pi("ask", "-m", model, "--raw", "--no-stdin", "-n", 1, "Hi")["timings"]
    return (time.perf_counter() - start) * 1000 - float(timings["prompt_ms"] + timings["decode_ms"])


def measure_ours(name: str, model: Path, args: argparse.Namespace) -> Figures:
    arrange_pages(model, args)
    sizes = ["-p", args.prompt, "-n", args.decode, "-d", args.depth, "-r", args.runs]
    with own_daemon(args.programs, "--backend", "cpu", "--threads", args.threads) as daemon:
        result = daemon.pi("bench", "-m", model, *sizes, "--no-roof")
        figures = {f"{name} {phase}": result[phase]["runs"][-1] for phase in PHASES if result[phase]}
        if args.cgroup:
            return figures
        cache = daemon.pi("show", model)["kv_bytes_per_token"] * max(args.prompt, args.depth + args.decode)
        memory = (daemon.peak_bytes() - cache) / model.stat().st_size
        roof = daemon.pi("bench", "-m", model, "-p", 0, "-n", 0)["roof_bytes_per_second"]
        overhead = ask_overhead_ms(daemon, model)
    read = result["decode"]["bytes_per_token"]
    return figures | {
        f"{name} GB a token": read / 1e9,
        f"{name} roof, GB/s": roof / 1e9,
        f"{name} share of the roof": figures[f"{name} decode"] * read / roof,
        f"{name} peak memory less keys and values / file": memory,
        f"{name} pi ask overhead, ms": overhead,
    }


def measure_peer(name: str, model: Path, args: argparse.Namespace) -> Figures:
    arrange_pages(model, args)
    sizes = ["-p", 0 if name == "original" else args.prompt, "-n", args.decode]
    if args.depth and name == "ik":
        sizes = ["-p", 0, "-n", 0, "-gp", f"{args.depth},{args.decode}"]
    elif args.depth:
        sizes += ["-d", args.depth]
    flags = {
        "ik": ["-rtr", 0] if args.cgroup else shlex.split(args.ik_flags),
        "llama": ["--repack", 0] if args.cgroup else shlex.split(args.llama_flags),
        "original": ["-ngl", 0],
    }[name]
    tests = llama_bench(getattr(args, name), model, "-t", args.threads, "-r", args.runs, *sizes, *flags)
    return {f"{name} {test['phase']}": test["samples_ts"][-1] for test in tests}


def measure_round(args: argparse.Namespace) -> Figures:
    ours = [name for name in ("dense", "sparse", "prepared") if getattr(args, name)]
    peers = [name for name in ("ik", "llama") if getattr(args, name)]
    figures: Figures = {}
    for name in peers:
        figures |= measure_peer(name, args.dense, args)
    for name in ours:
        figures |= measure_ours(name, getattr(args, name), args)
    if args.original:
        figures |= measure_peer("original", args.sparse, args)
        figures["sparse decode / original"] = figures["sparse decode"] / figures["original decode"]
    for phase in (phase for phase in PHASES if getattr(args, phase)):
        for name in ours if peers else []:
            fastest = max(figures[f"{peer} {phase}"] for peer in peers)
            figures[f"{name} {phase} / the faster peer"] = figures[f"{name} {phase}"] / fastest
        if args.sparse and args.prepared:
            figures[f"prepared {phase} / sparse"] = figures[f"prepared {phase}"] / figures[f"sparse {phase}"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dense", type=existing, help="an ordinary GGUF file")
    parser.add_argument("--sparse", type=existing, help="a PowerInfer GGUF file of the same shape")
    parser.add_argument("--prepared", type=existing, help="what `pi prepare` has made of that")
    parser.add_argument("--ik", type=existing, help="ik_llama.cpp's llama-bench")
    parser.add_argument("--llama", type=existing, help="llama.cpp's llama-bench")
    parser.add_argument("--original", type=existing, help="the original PowerInfer's llama-bench")
    parser.add_argument("--ik-flags", default="-rtr 1", help="default: %(default)s")
    parser.add_argument("--llama-flags", default="")
    parser.add_argument("--cgroup", type=existing, help="a folder under /sys/fs/cgroup")
    parser.add_argument("--programs", type=existing, default=str(ROOT / "build/bin"))
    parser.add_argument("--threads", type=positive, required=True, help="for every program")
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--prompt", type=int, default=512, help="tokens; 0 for none")
    parser.add_argument("--decode", type=positive, default=32, help="tokens")
    parser.add_argument("--depth", type=int, default=0, help="tokens of context before decoding; needs --prompt 0")
    parser.add_argument("--warm", action="store_true", help="run twice and judge by the second, as for a small model")
    args = parser.parse_args()
    if (not args.dense and (args.ik or args.llama or not args.sparse)) or (args.original and not args.sparse):
        parser.error("--ik and --llama need --dense, --original needs --sparse, and one of the two must be given")
    if args.depth and (args.prompt or args.original):
        parser.error("--depth needs --prompt 0, and the original PowerInfer cannot measure it")
    args.runs = 2 if args.cgroup or args.warm else 1
    if args.cgroup:
        try:
            (args.cgroup / "cgroup.procs").write_text(str(os.getpid()))
        except OSError as error:
            raise Failure(f"cannot join the control group {args.cgroup}: {error}") from None
    run_rounds("figure (rates in tokens a second)", args.rounds, lambda: measure_round(args))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
