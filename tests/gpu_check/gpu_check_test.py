"""scripts/gpu-check from its own bundle on the emulated device, and the parts that only a real GPU reaches."""

import json
import os
import subprocess
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpu_check.gpu import Build, Gpu
from gpu_check.models import Model, NoRoom, Workshop
from gpu_check.report import LLAMA_CPP, WHOLE_LAYERS, Report, Run
from gpu_check.speed import Bench, layers_that_fit
from model_shapes import SHAPES
from programs import ROOT, run


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="with space ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class Bundle(InFolder):
    def check(self, *flags: str) -> tuple[subprocess.CompletedProcess[str], Any]:
        command = ["gpu-check/scripts/gpu-check", "--backend", "emulated", "--quick", "--tests", "Add.*", *flags]
        environment = {"PATH": os.environ["PATH"]}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        return done, json.loads((self.folder / "gpu-check.json").read_text())

    def test_passes_on_the_emulated_device_and_fails_with_a_wrong_golden(self) -> None:
        bundle = self.folder / "bundle.tar.gz"
        run(ROOT / "scripts/gpu-check", "--build", os.environ["POWERINFER_BUILD"], "--bundle", bundle)
        run("tar", "xf", bundle, "-C", self.folder)
        # The daemon's own tests run the others.
        golden = self.folder / "gpu-check/tests/golden/llama-q4_0.powerinfer.json"
        for other in set(golden.parent.glob("*.json")) - {golden}:
            other.unlink()

        done, report = self.check("--layers", "2", "--budgets", "all", "50%", "--work", "kept")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual([check["outcome"] for check in report["checks"]], ["passed"] * 5)
        runs = {(run["budget"], run["engine"]): run for run in report["runs"]}
        self.assertEqual(len(runs), 6)
        self.assertEqual(runs["all", "events"]["hot_share"], 1)
        self.assertLess(
            runs["50%", "counters"]["host_bytes_per_token"], runs["50%", WHOLE_LAYERS]["host_bytes_per_token"]
        )
        self.assertEqual({run[rate] for run in report["runs"] for rate in ("prompt", "decode")}, {None})
        self.assertNotIn("DECODE/S", done.stdout)
        models = {path: path.stat().st_mtime_ns for path in self.folder.glob("kept/**/*.gguf")}
        self.assertEqual(len(models), 3)

        wrong = json.loads(golden.read_text())
        wrong["logits"][-1][-1] += 2 * wrong["tolerance"]
        golden.write_text(json.dumps(wrong))
        done, report = self.check("--models", "--work", "kept")
        self.assertEqual(done.returncode, 1, done.stderr)
        failed = [check["name"] for check in report["checks"] if check["outcome"] == "FAILED"]
        self.assertEqual(failed, ["goldens, events", "goldens, counters"])
        self.assertEqual(models, {path: path.stat().st_mtime_ns for path in models})


class Parts(InFolder):
    def test_targets_compare_the_faster_handover_with_whole_layers(self) -> None:
        def made_up(budget: str, engine: str, decode: float, **more: Any) -> Run:
            return Run("llama-13b", budget, None, engine, decode=decode, roof_bytes_per_second=1000, **more)

        report = Report("cuda:0", "", False, {})
        report.runs = [
            made_up("all", "events", 71, hot_share=1, device_bytes_per_token=10),
            made_up("all", WHOLE_LAYERS, 40, hot_share=0.9, device_bytes_per_token=20),
            made_up("50%", "events", 20, host_bytes_per_token=11),
            made_up("50%", "counters", 30, host_bytes_per_token=11),
            made_up("50%", WHOLE_LAYERS, 10, host_bytes_per_token=100),
            made_up("50%", LLAMA_CPP, 99),
        ]
        self.assertEqual(
            [(target.measured, target.outcome) for target in report.targets()],
            [(0.71, "met"), (None, "not measured"), (3, "met"), (0.11, "MISSED")],
        )
        self.assertRegex(report.text(), r"llama-13b +all +events .* 71\.0 +71%")

    def test_llama_cpp_gets_the_layers_that_fit(self) -> None:
        shape = SHAPES["llama-7b"]
        self.assertEqual([layers_that_fit(shape, mib << 20) for mib in (100, 2048, 3600, 4096)], [0, 18, 32, 33])
        program = self.folder / "llama-bench"
        tests = [
            {"n_prompt": 8, "n_gen": 0, "avg_ts": 5, "gpu_info": "X"},
            {"n_prompt": 0, "n_gen": 4, "avg_ts": 2, "gpu_info": "X"},
        ]
        program.write_text(f'#!/bin/sh\necho "$@" >"$0.flags"\necho \'{json.dumps(tests)}\'\n')
        program.chmod(0o755)
        bench = Bench(Gpu(Build(self.folder, {}), "cuda:1", "", Path(), 1 << 40, 4), 8, 2, 1)
        result = bench.llama_cpp(Run("llama-7b", "50%", 2 << 30, LLAMA_CPP), program, Path("dense.gguf"), shape)
        self.assertEqual((result.layers, result.prompt, result.decode, result.warnings), (18, 5, 2, []))
        self.assertIn("-ngl 18 -sm none -mg 1 -p 8 -n 2 -r 1 -t 4", program.with_suffix(".flags").read_text())

    def test_a_model_that_is_too_large_is_not_made(self) -> None:
        SHAPES["huge"] = replace(SHAPES["falcon-40b"], layers=1_000_000)
        self.addCleanup(SHAPES.pop, "huge")
        with self.assertRaisesRegex(NoRoom, "of RAM"), Workshop(self.folder, True, "false").files(Model("huge"), False):
            pass


if __name__ == "__main__":
    unittest.main()
