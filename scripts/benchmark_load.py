#!/usr/bin/env python3
"""Measure powerinferd with many clients: shared steps, the prefix cache, `status` under load, and idling.

Each round uses new random tokens, and a ratio compares runs of the same round.
scripts/make_model.py llama-7b DIR --dense writes the model.
"""

import argparse
import random
import socket
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from programs import ROOT, Daemon, Failure, Figures, existing, own_daemon, positive, run_rounds

IDLE_CONNECTIONS = 500
IDLE_SECONDS = 5


class Load:
    def __init__(self, daemon: Daemon, args: argparse.Namespace) -> None:
        self.daemon, self.args = daemon, args
        self.vocabulary = daemon.call("show", model=args.model)["vocabulary"]
        self.random = random.Random(1)

    def text(self, length: int) -> list[int]:
        return [self.random.randrange(self.vocabulary) for _ in range(length)]

    def generate(self, tokens: list[int], count: int, cache: bool = True) -> tuple[Any, float]:
        """The result of a greedy request, and its seconds."""
        start = time.perf_counter()
        params = {"tokens": tokens, "max_tokens": count, "temperature": 0, "ignore_eos": True, "cache": cache}
        params["speculate"] = False  # random weights soon repeat themselves
        return self.daemon.call("generate", model=self.args.model, **params), time.perf_counter() - start

    def many_clients(self) -> Figures:
        clients, count = self.args.clients, self.args.decode
        prompts = [self.text(1) for _ in range(clients)]
        alone, seconds = self.generate(prompts[0], count, cache=False)
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            together = list(pool.map(lambda prompt: self.generate(prompt, count)[0], prompts))
        rate = clients * count / (time.perf_counter() - start)
        if together[0]["tokens"] != alone["tokens"]:
            raise Failure("a greedy reply under load differs from the same one alone")
        bench = self.daemon.call("bench", model=self.args.model, decode_tokens=0, repeats=1, roof=False)
        prompt_rate = bench["prompt"]["tokens_per_second"]
        return {
            "one client, tokens a second": count / seconds,
            f"{clients} clients, tokens a second": rate,
            "a prompt, tokens a second": prompt_rate,
            f"{clients} clients / one": rate * seconds / count,
            f"{clients} clients / a prompt": rate / prompt_rate,
        }

    def second_turn(self) -> Figures:
        """The second turn adds a message of 20 tokens."""
        first = self.text(self.args.history - 4)
        second = first + self.generate(first, 4)[0]["tokens"] + self.text(20)
        cached, cached_seconds = self.generate(second, 4)
        fresh, fresh_seconds = self.generate(second, 4, cache=False)
        if cached["tokens"] != fresh["tokens"]:
            raise Failure("a greedy reply from the cache differs from the same one uncached")
        cached_seconds -= cached["timings"]["decode_ms"] / 1000
        fresh_seconds -= fresh["timings"]["decode_ms"] / 1000
        return {
            "first token, cached, s": cached_seconds,
            "first token, uncached, s": fresh_seconds,
            "uncached / cached": fresh_seconds / cached_seconds,
        }

    def connect(self, stack: ExitStack) -> socket.socket:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(str(self.daemon.socket_path))
        return connection

    def status_under_load(self) -> Figures:
        waits = []
        with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
            for _ in range(IDLE_CONNECTIONS):
                self.connect(stack)
            asker = self.connect(stack)
            replies = stack.enter_context(asker.makefile("rb"))
            load = [pool.submit(self.generate, self.text(4), 8) for _ in range(32)]
            while not any(request.done() for request in load):
                time.sleep(0.005)
                start = time.perf_counter()
                asker.sendall(b'{"id":1,"method":"status"}\n')
                replies.readline()
                waits.append((time.perf_counter() - start) * 1000)
            for request in load:
                request.result()
            if len(waits) < 100:
                raise Failure("the model answers too fast to keep the daemon busy; use a larger one")
            time.sleep(1)
            before = self.cpu_ms()
            time.sleep(IDLE_SECONDS)
            idle = self.cpu_ms() - before
        return {
            "status under load, median, ms": statistics.median(waits),
            "status under load, 99th percentile, ms": statistics.quantiles(waits, n=100)[98],
            f"CPU time in {IDLE_SECONDS} idle seconds, ms": idle,
        }

    def cpu_ms(self) -> float:
        threads = Path(f"/proc/{self.daemon.pid}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=existing)
    parser.add_argument("--programs", type=existing, default=str(ROOT / "build/bin"))
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--clients", type=positive, default=8)
    parser.add_argument("--decode", type=positive, default=32, help="tokens for each client")
    parser.add_argument("--history", type=positive, default=1000, help="tokens before the second turn")
    args = parser.parse_args()

    with own_daemon(args.programs, "--backend", "cpu") as daemon:
        load = Load(daemon, args)
        load.generate(load.text(1), 1)
        run_rounds("figure", args.rounds, lambda: load.many_clients() | load.second_turn() | load.status_under_load())


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
