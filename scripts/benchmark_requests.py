#!/usr/bin/env python3
"""Measure what HTTP adds to a request, or what a constraint adds to decoding.

Runs with and without take turns. For `constraints`, give the model a real vocabulary:
scripts/make_model.py llama-1b DIR --dense --vocabulary QWEN.gguf
"""

import argparse
import http.client
import json
import re
import socket
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from programs import ROOT, Daemon, Failure, existing, own_daemon, positive, print_figures

History = dict[str, list[float]]
RECORD = {
    "properties": {
        "name": {"type": "string", "maxLength": 24},
        "age": {"minimum": 0, "maximum": 150},
        "ok": {"type": "boolean"},
    },
    "required": ["name", "age", "ok"],
}
CONSTRAINTS: dict[str, dict[str, Any]] = {
    "records": {"json_schema": {"items": RECORD, "minItems": 100}},
    "a long string": {"json_schema": {"minLength": 2000, "maxLength": 4000}},
    "few tokens allowed": {"grammar": 'root ::= ([a-h] [1-8] " "){200}'},
    "ambiguous": {"grammar": 'root ::= (sum "="){50}\nsum ::= sum [-+*] sum | [a-z]+ | "(" sum ")"'},
}


def measure_http(daemon: Daemon, rounds: int) -> History:
    port = int(re.findall(r"HTTP is at \S+:(\d+)", (daemon.socket_path.parent / "log").read_text())[0])
    params = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1, "temperature": 0}
    kept = http.client.HTTPConnection("127.0.0.1", port)

    def over_http(connection: http.client.HTTPConnection, stream: bool = False) -> None:
        connection.request("POST", "/v1/chat/completions", json.dumps(params | {"stream": stream}).encode())
        response = connection.getresponse()
        if (body := response.read()) and response.status != 200:
            raise Failure(body.decode())

    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
        connection.connect(str(daemon.socket_path))

        def on_socket() -> None:
            connection.sendall(json.dumps({"id": 1, "method": "generate", "params": params}).encode() + b"\n")
            lines.readline()

        ways: dict[str, Callable[[], None]] = {
            "socket": on_socket,
            "HTTP, kept alive": lambda: over_http(kept),
            "HTTP, streamed": lambda: over_http(kept, stream=True),
            "HTTP, a new connection": lambda: over_http(http.client.HTTPConnection("127.0.0.1", port)),
        }
        history: History = defaultdict(list)
        for _ in range(rounds):
            times: History = defaultdict(list)
            for name, way in list(ways.items()) * 300:
                start = time.perf_counter()
                way()
                times[name].append(1000 * (time.perf_counter() - start))
            base = statistics.median(times.pop("socket"))
            history["socket, ms"].append(base)
            for name, each in times.items():
                history[f"{name}: ms more"].append(statistics.median(each) - base)
    return history


def measure_constraints(daemon: Daemon, rounds: int) -> History:
    def token_ms(**params: Any) -> float:
        result = daemon.call("generate", prompt="Data:", max_tokens=48, ignore_eos=True, speculate=False, **params)
        return float(result["timings"]["decode_ms"] / (len(result["tokens"]) - 1))

    history: History = defaultdict(list)
    for seed in range(rounds):
        for top_k in (40, 0):
            before = token_ms(seed=seed, top_k=top_k)
            for name, constraint in CONSTRAINTS.items():
                constrained = token_ms(seed=seed, top_k=top_k, **constraint)
                after = token_ms(seed=seed, top_k=top_k)
                history[f"{name}, top_k {top_k}: % more"].append(200 * constrained / (before + after) - 100)
                history[f"unconstrained, top_k {top_k}: ms a token"].append(before := after)
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["http", "constraints"])
    parser.add_argument("model", type=existing)
    parser.add_argument("--programs", type=existing, default=str(ROOT / "build/bin"))
    parser.add_argument("--rounds", type=positive, default=3)
    args = parser.parse_args()

    model: Path = args.model
    with own_daemon(args.programs, "--backend", "cpu", "--http", "127.0.0.1:0", "--default-model", model) as daemon:
        daemon.call("load")
        print_figures("figure", (measure_http if args.what == "http" else measure_constraints)(daemon, args.rounds))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
