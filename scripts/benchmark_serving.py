#!/usr/bin/env python3
"""Measure what users wait for, on the CPU. A ratio compares runs of the same round.

clients  replies to many HTTP clients at once, beside llama.cpp's server
start    from starting a program to its first token, with the file in the page cache, beside the peers
busy     decoding while another program keeps one core busy, against decoding alone
"""

import argparse
import json
import random
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from programs import PATIENCE, ROOT, Failure, Figures, bring_into_cache, existing, own_daemon, positive, run_rounds

LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def random_tokens(count: int) -> list[int]:
    return [random.randrange(300, 1000) for _ in range(count)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[bytes]]:
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def rate_of_clients(port: int, args: argparse.Namespace) -> float:
    """Tokens of reply a second, prompts included in the time."""

    def complete(count: int) -> int:
        body = {"prompt": random_tokens(args.prompt), "n_predict": count, "ignore_eos": True, "temperature": 0}
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/completion", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with LOCAL.open(request, timeout=PATIENCE) as response:
            return int(json.load(response)["tokens_predicted"])

    complete(2)
    start = time.perf_counter()
    with ThreadPoolExecutor(args.clients) as pool:
        tokens = sum(pool.map(complete, [args.decode] * args.clients))
    return tokens / (time.perf_counter() - start)


def await_health(port: int, server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None:
        try:
            LOCAL.open(f"http://127.0.0.1:{port}/health").close()
            return
        except urllib.error.URLError:
            time.sleep(0.1)
    raise Failure(f"llama-server ended with status {server.returncode}")


def clients(args: argparse.Namespace) -> Figures:
    if not args.llama_server:
        raise Failure("clients needs --llama-server")
    port = free_port()
    flags = ["--http", f"127.0.0.1:{port}", "--default-model", args.model, "--speculation", "off"]
    with own_daemon(args.programs, "--backend", "cpu", "--threads", args.threads, *flags) as daemon:
        daemon.call("bench", prompt_tokens=0, decode_tokens=0, roof=False)
        ours = rate_of_clients(port, args)
    port = free_port()
    flags = ["--port", port, "-t", args.threads, "-np", args.clients, "-c", 256 * args.clients, "--cache-ram", 0]
    with running(args.llama_server, "-m", args.model, *flags) as server:
        await_health(port, server)
        theirs = rate_of_clients(port, args)
    return {
        "ours, tokens a second": ours,
        "llama-server, tokens a second": theirs,
        "ours / llama-server": ours / theirs,
    }


def start_ours(model: Path, args: argparse.Namespace) -> float:
    began = time.perf_counter()
    with own_daemon(args.programs, "--backend", "cpu", "--threads", args.threads) as daemon:
        daemon.call("generate", model=model, tokens=random_tokens(args.prompt), max_tokens=1)
        return time.perf_counter() - began


def start_peer(program: Path, model: Path, args: argparse.Namespace, *flags: object) -> float:
    began = time.perf_counter()
    sizes = ["-t", args.threads, "-p", args.prompt, "-n", 0, "-r", 1]
    with running(program, "-m", model, "-o", "json", *sizes, *flags) as peer:
        if not any(b"avg_ts" in line for line in peer.stdout or []):
            raise Failure(f"{program} did not answer as llama-bench does")
        return time.perf_counter() - began


def start(args: argparse.Namespace) -> Figures:
    seconds = {"ours": start_ours(args.model, args)}
    for repack in (0, 1):
        if args.ik:
            seconds[f"ik -rtr {repack}"] = start_peer(args.ik, args.model, args, "-w", 0, "-rtr", repack)
        if args.llama:
            flags = ["--no-warmup", "--repack", repack]
            seconds[f"llama --repack {repack}"] = start_peer(args.llama, args.model, args, *flags)
    if args.original:
        seconds["original"] = start_peer(args.original, args.model, args, "-ngl", 0)
    if len(seconds) == 1:
        raise Failure("start needs --ik, --llama or --original")
    quickest = min(value for name, value in seconds.items() if name != "ours")
    return {f"{name}, s": value for name, value in seconds.items()} | {
        "quickest peer / ours": quickest / seconds["ours"]
    }


def busy(args: argparse.Namespace) -> Figures:
    with own_daemon(args.programs, "--backend", "cpu", "--threads", args.threads) as daemon:

        def rate() -> float:
            sizes = {"prompt_tokens": 0, "decode_tokens": args.decode, "repeats": 1}
            return float(daemon.call("bench", model=args.model, roof=False, **sizes)["decode"]["tokens_per_second"])

        alone = rate()
        with running(sys.executable, "-c", "while True: pass"):
            shared = rate()
    return {"alone, tokens a second": alone, "beside it, tokens a second": shared, "share kept": shared / alone}


def main() -> None:
    measures = {"clients": clients, "start": start, "busy": busy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=measures)
    parser.add_argument("model", type=existing)
    parser.add_argument("--llama-server", type=existing)
    parser.add_argument("--ik", type=existing, help="ik_llama.cpp's llama-bench")
    parser.add_argument("--llama", type=existing, help="llama.cpp's llama-bench")
    parser.add_argument("--original", type=existing, help="the original PowerInfer's llama-bench")
    parser.add_argument("--programs", type=existing, default=str(ROOT / "build/bin"))
    parser.add_argument("--threads", type=positive, required=True, help="for every program")
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--clients", type=positive, default=8)
    parser.add_argument("--prompt", type=positive, default=16, help="tokens")
    parser.add_argument("--decode", type=positive, default=32, help="tokens")
    args = parser.parse_args()
    random.seed(1)
    bring_into_cache(args.model)
    run_rounds(args.what, args.rounds, lambda: measures[args.what](args))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
