"""A real daemon that converts and runs the tiny checkpoints."""

import itertools
import os
import tempfile
import unittest
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from programs import ROOT, Daemon, own_daemon
from tiny_checkpoints import CASES, COLUMNS, Case, letters, tokens_of, write_checkpoint

PROGRAMS = Path(os.environ.get("POWERINFER_BUILD", ROOT / "build")) / "bin"
EXPECTED = dict(np.load(Path(__file__).parent / "expected.npz"))
# The logits have a deviation of 1 to 2. Our keys and values are F16, and those behind the expected logits F32.
TOLERANCE = 0.02
QUANTISED_TOLERANCE = 0.1  # the input of a quantised matrix is rounded to 8 bits


def start(backend: str = "cpu", *flags: object) -> AbstractContextManager[Daemon]:
    return own_daemon(PROGRAMS, "--backend", backend, "--threads", 1, *flags)


def changed(name: str, **settings: object) -> Case:
    return replace(CASES[name], settings=CASES[name].settings | settings)


def tolerance_of(case: Case) -> float:
    return QUANTISED_TOLERANCE if "quantization_config" in case.config else TOLERANCE


def errors_of(daemon: Daemon, model: str, name: str, tokens: int | None = None) -> NDArray[Any]:
    """Against the logits that are expected of the named case, within its first so many tokens."""
    case = CASES[name]
    prompt = tokens_of(letters(case.tokens - 1))[:tokens]
    positions = [position for position in case.positions if position < len(prompt)]
    logits = np.array(daemon.call("score", model=model, tokens=prompt, logits=True)["logits"])
    return np.asarray(np.abs(logits[positions, COLUMNS] - EXPECTED[name][: len(positions)]))


class ConvertingTest(unittest.TestCase):
    def setUp(self) -> None:
        self.daemon = self.enterContext(start())
        scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folders = (scratch / f"checkpoint{number}" for number in itertools.count())

    def checkpoint(self, case: Case) -> Path:
        return write_checkpoint(case, next(self.folders))

    def convert(self, case: Case, weight_type: str = "F32") -> str:
        """The path of the result."""
        return str(self.daemon.call("prepare", model=self.checkpoint(case), type=weight_type)["path"])
