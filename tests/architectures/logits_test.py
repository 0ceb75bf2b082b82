"""Every family, from sharded safetensors to logits, against those of transformers or llama.cpp."""

import platform
import unittest
from pathlib import Path

from converting import TOLERANCE, ConvertingTest, changed, errors_of, start, tolerance_of
from tiny_checkpoints import CASES, WINDOW, scaled

CAN_EMULATE = platform.machine() != "x86_64" or " avx2" in Path("/proc/cpuinfo").read_text()
EMULATED_TOKENS = 40  # past the window, and into a second page
FALLING_CAPS = [int(2048 * 0.85**step) for step in range(26)]  # in KiB
# The others differ from these only in numbers that the daemon works out.
EMULATED = [
    *("llama3", "mistral", "qwen3", "gemma2", "gemma3", "phi3", "minicpm", "falcon-7b"),
    *("mixtral", "qwen2-moe", "qwen3-moe", "gpt-oss", "gpt-oss-mxfp4", "smallthinker"),
]


def what_is_hot(share: float) -> str:
    return "all" if share == 1 else "some" if share > 0 else "none"


class OnTheCpu(ConvertingTest):
    def test_every_family_gives_the_expected_logits(self) -> None:
        for name, case in CASES.items():
            with self.subTest(name):
                daemon = self.enterContext(start("cpu", "--context", case.context)) if case.context else self.daemon
                self.assertLess(errors_of(daemon, self.convert(case), name).max(), tolerance_of(case))

    def test_a_wrong_detail_would_show(self) -> None:
        wrong_details: list[tuple[str, dict[str, object]]] = [
            ("llama3", {"rope_scaling": None}),
            ("mistral", {"sliding_window": WINDOW + 1}),
            ("qwen2", {"max_window_layers": 0}),
            ("gemma2", {"sliding_window": WINDOW - 1}),
            ("gemma2", {"attn_logit_softcapping": 3.5}),
            ("gemma2", {"final_logit_softcapping": 4.5}),
            ("gemma2-27b", {"query_pre_attn_scalar": 32}),
            ("gemma3-vision", {"rope_local_base_freq": 1e6}),
            ("gemma3-vision", {"rope_scaling": None}),
            ("gemma3-vision", {"sliding_window_pattern": 7}),
            ("phi3-short", {}),  # this daemon's context calls for the long factors
            ("minicpm", {"scale_depth": 1.4}),
            ("qwen2-moe", {"norm_topk_prob": True}),
            ("gpt-oss", scaled("yarn", factor=4.0, original_max_position_embeddings=128, truncate=True)),
            ("smallthinker", {"moe_primary_router_apply_softmax": True}),
        ]
        for name, settings in wrong_details:
            with self.subTest(name, settings=settings):
                model = self.convert(changed(name, **settings))
                self.assertGreater(errors_of(self.daemon, model, name).max(), 3 * TOLERANCE)


@unittest.skipUnless(CAN_EMULATE, "the emulated device needs AVX2")
class OnTheEmulatedDevice(ConvertingTest):
    def test_every_architecture_gives_the_expected_logits_at_several_budgets(self) -> None:
        device = self.enterContext(start("emulated", "--vram-budget", "64M", "--reserve-tokens", 64))
        for name in EMULATED:
            with self.subTest(name):
                model = self.convert(CASES[name])
                errors = {}
                for cap in FALLING_CAPS:
                    status = device.call("load", model=model, vram_cap=f"{cap}K")
                    hot = what_is_hot(status["hot_neurons"] / status["neurons"])
                    if hot not in errors and status["device_bytes"] > 0:
                        errors[hot] = errors_of(device, model, name, EMULATED_TOKENS).max()
                    device.call("unload", model=model)
                self.assertLessEqual({"all", "some", "none"}, set(errors))
                self.assertLess(max(errors.values()), tolerance_of(CASES[name]), errors)
