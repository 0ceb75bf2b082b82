"""A real powerinferd that serves HTTP, in a folder of its own."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("POWERINFER_BUILD", ROOT / "build"))
GOLDEN = ROOT / "tests/golden"
PATIENCE = 120  # Only a failing test waits it out.
HELLO = [{"role": "user", "content": "Hello"}]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.005)
    return value


def program(name):
    """A program that is not ours. CI has them all."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if path is None and os.environ.get("POWERINFER_TEST_TOOLS"):
        raise AssertionError(f"{name} is not installed")
    if path is None:
        raise unittest.SkipTest(f"{name} is not installed; `scripts/dependencies tools` gets it")
    return path


def events_in(text):
    data = [event.removeprefix("data: ") for event in text.split("\n\n")[:-1]]
    return [item if item == "[DONE]" else json.loads(item) for item in data]


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.text = response.status, response.headers, response.read().decode()

    @property
    def body(self):
        return events_in(self.text) if self.headers["Content-Type"] == "text/event-stream" else json.loads(self.text)


class Endpoint:
    port = 0

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def request(self, path, body=None, method=None, **headers):
        connection = self.connect()
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method or ("GET" if body is None else "POST"), path, data, named)
            return Reply(connection.getresponse())
        finally:
            connection.close()

    def post(self, path, **body):
        reply = self.request(path, body)
        assert reply.status == 200, reply.text
        return reply.body


class Daemon(Endpoint):
    def __init__(self, add_cleanup, models):
        folder = tempfile.TemporaryDirectory()
        add_cleanup(folder.cleanup)
        add_cleanup(self.stop)
        self.home = Path(folder.name)
        self.socket = self.home / "socket"
        self.process = None
        self.environment = {key: value for key, value in os.environ.items() if key.endswith("SAN_OPTIONS")} | {
            "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "OLLAMA_MODELS": str(self.home / "ollama"),
            "POWERINFER_SOCKET": str(self.socket),
            "POWERINFER_MODELS": str(self.home / "models"),
            "POWERINFER_TEST_GATE": str(self.home),
            "POWERINFER_EMULATED_ORDERS": str(self.home),
        }
        for name, model in models.items():
            model.write(self.home / f"models/{name}.gguf")

    def launch(self, *flags, wrapper=(), **options):
        flags = [str(flag) for flag in flags]
        usual = {"--backend": "cpu", "--threads": "1", "--http": "127.0.0.1:0"}
        flags += [word for pair in usual.items() if pair[0] not in flags for word in pair]
        with (self.home / "log").open("wb") as log:
            command = [*wrapper, BUILD / "bin/powerinferd", *flags]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=log, env=self.environment, **options
            )

    def start(self, *flags, **options):
        self.launch(*flags, **options)
        self.await_log(" serves ")
        self.port = int(re.search(r"HTTP is at http://.*:(\d+)", self.log())[1])
        return self

    def start_gated(self, *flags):
        """hold() then works, on the events of tests/daemon/plugins/gate.c."""
        return self.start("--plugin-dir", BUILD / "tests/gate_plugins", "--backend", "gate", *flags)

    def hold(self, event):
        (self.home / f"hold-{event}").touch()

    def release(self):
        for file in self.home.glob("hold-*"):
            file.unlink()

    def log(self):
        return (self.home / "log").read_text(errors="replace")

    def await_log(self, text):
        wait_until(lambda: text in self.log() or self.process.poll() is not None, f"the log has {text}")
        assert text in self.log(), self.log()

    def wait(self):
        process, self.process = self.process, None
        return process.wait(PATIENCE)

    def stop(self):
        """It must leave with status 0, which is how a sanitizer's findings show."""
        if self.process is not None:
            self.release()
            self.process.send_signal(signal.SIGINT)
            assert self.wait() == 0 and "this is a bug" not in self.log(), self.log()

    def messages(self, method, **params):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(str(self.socket))
            connection.sendall(json.dumps({"id": 1, "method": method, "params": params}, default=str).encode() + b"\n")
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as lines:
                return [json.loads(line) for line in lines]

    def call(self, method, **params):
        answer = self.messages(method, **params)[-1]
        assert "result" in answer, answer
        return answer["result"]

    def error(self, method, **params):
        """As `kind: message`."""
        answer = self.messages(method, **params)[-1]
        assert "error" in answer, answer
        return f"{answer['error']['data']['kind']}: {answer['error']['message']}"

    def run(self, *command, text="", **options):
        words = [str(word) for word in command]
        return subprocess.run(
            words, input=text, capture_output=True, encoding="utf-8", env=self.environment, timeout=PATIENCE, **options
        )
