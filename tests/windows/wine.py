"""The unpacked zip, under the Wine prefix that scripts/test-windows has made."""

import itertools
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
GOLDEN = ROOT / "tests/golden"
PACKAGE = Path(os.environ["POWERINFER_PACKAGE"])
TOOLS = Path(os.environ["POWERINFER_BUILD"]) / "tests"
TOOL = TOOLS / "windows_tool.exe"
MODELS = runpy.run_path(str(ROOT / "tests/http/models.py"))
PATIENCE = 300  # Only a failing test waits it out.
ODD = "Zoë 的 文件 😀"

Value = TypeVar("Value")
numbers = itertools.count()


def wait_until(condition: Callable[[], Value], what: str) -> Value:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.02)
    return value


def windows(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def new_pipe() -> str:
    return rf"\\.\pipe\test-{os.getpid()}-{next(numbers)}"


def wine(program: str | Path, *words: str) -> list[str]:
    """A bare name is one of the package's programs."""
    return ["wine", str(PACKAGE / f"bin/{program}.exe" if isinstance(program, str) else program), *words]


def unprivileged(program: str, *words: str) -> list[str]:
    return wine(TOOL, "unprivileged", windows(PACKAGE / f"bin/{program}.exe"), *words)


def end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    for stream in (process.stdin, process.stdout):
        if stream:
            stream.close()


class Client:
    """A connection to a pipe. `handles` are its handles of the files, each of which `>` opens only for writing."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self.process, self.input, self.output = process, process.stdin, process.stdout
        self.handles = [int(word) for word in self.output.readline().split()]

    def write(self, data: bytes) -> None:
        self.input.write(data)
        self.input.flush()

    def send(self, method: str, **params: Any) -> None:
        self.write(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\r\n")

    def receive(self) -> Any:
        return json.loads(self.output.readline())

    def answer(self) -> Any:
        while "id" not in (message := self.receive()):
            continue
        return message

    def call(self, method: str, **params: Any) -> Any:
        self.send(method, **params)
        message = self.answer()
        assert "result" in message, message
        return message["result"]


class Case(unittest.TestCase):
    """Each test has its own folders, whose paths have spaces and letters from far outside ASCII."""

    def setUp(self) -> None:
        outer = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, outer, ignore_errors=True)
        self.home = outer / ODD
        self.store = self.home / "Local/PowerInfer/models"
        self.store.mkdir(parents=True)
        self.pipe = new_pipe()
        self.environment = {
            **{
                name: value
                for name, value in os.environ.items()
                if not re.search("PROXY|^HF_|^SSL_|_CA_", name.upper())
            },
            "POWERINFER_SOCKET": self.pipe,
            "POWERINFER_SYSTEM_SOCKET": new_pipe(),
            "POWERINFER_MODELS": windows(self.store),
            "HF_HUB_CACHE": windows(self.home / "hub"),
            "OLLAMA_MODELS": windows(self.home / "ollama"),
        }
        self.log_file = self.home / "daemon.log"
        MODELS["counting"]().write(self.store / "counting.gguf")
        # As nothing ends its reply, a request lasts until it is cancelled.
        endless = MODELS["endless"]()
        endless.keys["llama.context_length"] = 1 << 22
        endless.write(self.store / "endless.gguf")

    def start(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": self.home, **options}
        process = subprocess.Popen(command, env=self.environment, **options)
        self.addCleanup(end, process)
        return process

    def run_to_end(self, command: list[str], data: bytes = b"") -> tuple[int, str, str]:
        """Its exit status, output and errors. They go to files, since Wine's own processes keep its streams."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            status = subprocess.run(
                command, input=data, stdout=output, stderr=errors, env=self.environment, cwd=self.home, timeout=PATIENCE
            ).returncode
            output.seek(0)
            errors.seek(0)
            return status, output.read().decode(), errors.read().decode()

    def output_of(self, command: list[str], data: bytes = b"") -> str:
        status, output, errors = self.run_to_end(command, data)
        self.assertEqual(status, 0, errors)
        return output

    def pi(self, *words: str, data: bytes = b"") -> str:
        return self.output_of(wine("pi", *words), data)

    def assert_fails(self, command: list[str], text: str, status: int = 1) -> None:
        outcome = self.run_to_end(command)
        self.assertEqual(outcome[0], status, outcome)
        self.assertIn(text, outcome[2])

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def serve(self, *flags: str) -> "subprocess.Popen[bytes]":
        with self.log_file.open("wb") as log:
            daemon = self.start(wine("powerinferd", "--threads", "2", *flags), stdout=log, stderr=log)
        self.await_listening(daemon)
        return daemon

    def await_listening(self, daemon: "subprocess.Popen[bytes]") -> None:
        wait_until(lambda: " serves " in self.log() or daemon.poll() is not None, "the daemon listens")
        self.assertIsNone(daemon.poll(), self.log())

    def end_daemon(self) -> None:
        """For the one on this test's pipe, where that is not its own child."""
        self.output_of(wine(TOOL, "end", str(self.connect().call("status")["pid"])))

    def stop(self, daemon: "subprocess.Popen[bytes]") -> None:
        """Wine makes Ctrl-C of SIGINT."""
        daemon.send_signal(signal.SIGINT)
        self.assertEqual(daemon.wait(PATIENCE), 0, self.log())

    def connect(self, *files: str) -> Client:
        return Client(self.start(wine(TOOL, "relay", self.pipe, *files)))

    def await_requests(self, client: Client, count: int) -> None:
        def running() -> int:
            return sum(model["active_requests"] for model in client.call("status")["models"])

        wait_until(lambda: running() == count, f"{count} requests run")
