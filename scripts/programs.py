"""Runs powerinferd, pi and llama-bench for the scripts that measure them."""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 1800  # seconds, for any one answer
Figures = dict[str, float]


class Failure(Exception):
    """Its message is for the user."""


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def run(*command: object, environment: Mapping[str, str] | None = None) -> str:
    """Its standard output, if it succeeds."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment, timeout=PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"{words[0]} could not be run: {error}") from None
    if done.returncode != 0:
        raise Failure(f"{' '.join(words)} ended with status {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def bring_into_cache(model: Path) -> None:
    buffer = bytearray(1 << 22)
    with model.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def run_rounds(heading: str, rounds: int, measure: Callable[[], Figures]) -> None:
    history: dict[str, list[float]] = defaultdict(list)
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name, value in measure().items():
            history[name].append(value)
    print_figures(heading, history)


def print_figures(heading: str, history: Mapping[str, list[float]]) -> None:
    print(f"| {heading} | median | range |\n|---|---|---|")
    for name, values in history.items():
        print(f"| {name} | {statistics.median(values):.2f} | {min(values):.2f} to {max(values):.2f} |")


def llama_bench(program: Path, model: Path, *flags: object) -> list[dict[str, Any]]:
    """Its tests, each with `phase` added: prompt or decode."""
    output = run(program, "-m", model, "-o", "json", *flags)
    try:
        return [test | {"phase": "decode" if test["n_gen"] else "prompt"} for test in json.loads(output)]
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{program} did not answer as llama-bench does: {output[:200]!r}") from None


@dataclass
class Daemon:
    programs: Path
    socket_path: Path
    pid: int
    environment: Mapping[str, str]

    def call(self, method: str, **params: object) -> Any:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(PATIENCE)
                connection.connect(str(self.socket_path))
                request = json.dumps({"id": 1, "method": method, "params": params}, default=str)
                connection.sendall(request.encode() + b"\n")
                with connection.makefile("rb") as lines:
                    for reply in map(json.loads, lines):
                        if "error" in reply:
                            raise Failure(f"{method} failed: {reply['error']['message']}")
                        if "result" in reply:
                            return reply["result"]
        except OSError as error:
            raise Failure(f"powerinferd did not answer {method}: {error}") from None
        raise Failure(f"powerinferd ended during {method}")

    def pi(self, command: str, *arguments: object) -> Any:
        words = [self.programs / "pi", command, "--socket", self.socket_path, "--json", *arguments]
        return json.loads(run(*words, environment=self.environment))

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024


@contextmanager
def own_daemon(programs: Path, *flags: object, environment: Mapping[str, str] = os.environ) -> Iterator[Daemon]:
    """A daemon with a socket, a store and settings of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder) / "socket", Path(folder) / "log"
        # `pi ask` keeps its last exchange there.
        isolated = {**environment, "XDG_STATE_HOME": folder, "XDG_CONFIG_HOME": folder}
        isolated |= {"HF_HUB_CACHE": folder, "OLLAMA_MODELS": folder}
        words = [str(word) for word in (programs / "powerinferd", "--socket", path, "--models-dir", folder, *flags)]
        with log.open("wb") as errors:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=errors, env=isolated)
        try:
            deadline = time.monotonic() + PATIENCE
            while b" serves " not in log.read_bytes():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"powerinferd did not start: {log.read_text(errors='replace').strip()[-2000:]}")
                time.sleep(0.002)
            yield Daemon(programs, path, process.pid, isolated)
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
