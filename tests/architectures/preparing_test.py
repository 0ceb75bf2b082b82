"""`prepare` with a type and with a loss, for every family, and what it refuses."""

import json
import math

import numpy as np
from converting import ConvertingTest, changed, errors_of
from programs import Failure
from tiny_checkpoints import CASES, EXPERTS, NEURONS, WIDTH, letters, tokens_of

DENSE = ["mistral", "qwen3", "gemma2", "gemma3", "phi3", "minicpm", "falcon-7b"]
MIXTURES = ["mixtral", "qwen2-moe", "qwen3-moe", "gpt-oss", "smallthinker"]


class Quantising(ConvertingTest):
    def bytes_by_type(self, model: str) -> dict[str, int]:
        return dict(self.daemon.call("show", model=model)["types"])

    def test_every_architecture_stays_near_its_logits(self) -> None:
        for name in DENSE + MIXTURES:
            with self.subTest(name):
                model = self.convert(CASES[name], "Q8_0")
                self.assertEqual(set(self.bytes_by_type(model)), {"Q8_0", "F32"})
                # Unrelated logits would differ by about 1. A few do, where rounding makes a router choose otherwise.
                self.assertLess(float(np.median(errors_of(self.daemon, model, name))), 0.06)

    def test_so_does_the_mean_once_no_router_has_a_choice(self) -> None:
        everyone = dict.fromkeys(["num_experts_per_tok", "moe_num_active_primary_experts"], EXPERTS)
        for name in DENSE + MIXTURES:
            with self.subTest(name):
                case = changed(name, **{key: count for key, count in everyone.items() if key in CASES[name].config})
                exact, rounded = (
                    np.array(self.daemon.call("score", model=model, prompt=letters(70), logits=True)["logits"])
                    for model in (self.convert(case, weight_type) for weight_type in ("F32", "Q8_0"))
                )
                self.assertLess(float(np.abs(exact - rounded).mean()), 0.06)

    def test_routers_stay_exact(self) -> None:
        norms, routers = 5 * WIDTH, 2 * EXPERTS * WIDTH
        self.assertEqual(self.bytes_by_type(self.convert(CASES["mixtral"], "Q4_0"))["F32"], 4 * (norms + routers))

    def test_experts_in_mxfp4_stay_so_from_safetensors_and_from_gguf(self) -> None:
        converted = self.convert(CASES["gpt-oss-mxfp4"], "F16")
        for model in (converted, self.daemon.call("prepare", model=converted, type="Q8_0", name="again")["path"]):
            self.assertEqual(self.bytes_by_type(model)["MXFP4"], 2 * 3 * EXPERTS * NEURONS * WIDTH // 32 * 17)


class MakingSparse(ConvertingTest):
    def test_the_report_is_true_of_the_served_models(self) -> None:
        text = letters(1600)
        held_out = tokens_of(text[-400:])
        for name in DENSE:
            with self.subTest(name):
                dense = self.convert(CASES[name])
                # From the checkpoint, whose tensors are still to be put together.
                result = self.daemon.call("prepare", model=self.checkpoint(CASES[name]), max_loss=5, text=text)
                report = result["report"]
                self.assertLess(report["feed_forward_bytes"]["sparse"], 0.9 * report["feed_forward_bytes"]["dense"])
                reported = next(kind["perplexity"] for kind in report["texts"] if kind["kind"] == "given")
                self.assertLess(reported["sparse"] / reported["dense"], 1.05)
                for side, model in (("dense", dense), ("sparse", result["path"])):
                    served = self.daemon.call("score", model=model, tokens=held_out)["perplexity"]
                    self.assertAlmostEqual(math.log(served), math.log(reported[side]), delta=1e-3, msg=side)

    def test_a_mixture_is_refused_with_the_reason(self) -> None:
        with self.assertRaisesRegex(Failure, "mixture of experts, whose router already skips.* --predictor, "):
            self.daemon.call("prepare", model=self.checkpoint(CASES["qwen3-moe"]), max_loss=5)


class Refusing(ConvertingTest):
    def test_a_setting_that_is_not_followed_or_makes_no_sense_is_named(self) -> None:
        settings: list[tuple[str, str, object]] = [
            ("qwen3", "partial_rotary_factor", 0.5),
            ("qwen3", "rope_scaling", {"full_attention": {}}),
            ("gemma2", "layer_types", ["sliding_attention"]),
            ("gemma2", "layer_types", ["sliding_attention", "chunked_attention", "full_attention"]),
            ("gemma3", "use_bidirectional_attention", True),
            ("gemma3", "attn_logit_softcapping", 50),
            ("phi3", "partial_rotary_factor", 0.2),
            ("phi3", "rope_scaling", {"type": "su", "long_factor": [1], "short_factor": [1]}),
            ("minicpm", "num_experts", 8),
            ("minicpm", "scale_emb", None),
            ("mixtral", "num_experts_per_tok", EXPERTS + 1),
            ("mixtral", "num_local_experts", 1025),
            ("mixtral", "quantization_config", {"quant_method": "mxfp4"}),
            ("qwen2-moe", "mlp_only_layers", [0]),
            ("qwen3-moe", "decoder_sparse_step", 2),
            ("gpt-oss", "swiglu_limit", 5),
            ("gpt-oss", "quantization_config", {"quant_method": "awq"}),
            ("smallthinker", "moe_enable_secondary_experts", True),
            ("smallthinker", "rope_layout", [1]),
        ]
        for name, key, value in settings:
            with self.subTest(name, key=key), self.assertRaisesRegex(Failure, f"config.json has (no )?{key}"):
                folder = self.checkpoint(CASES[name])
                (folder / "config.json").write_text(json.dumps(changed(name, **{key: value}).config))
                self.daemon.call("prepare", model=folder)

    def test_a_missing_expert_is_named(self) -> None:
        folder = self.checkpoint(CASES["mixtral"])
        for shard in folder.glob("*.safetensors"):
            shard.write_bytes(shard.read_bytes().replace(b"experts.4.w3", b"experts.7.w3"))
        with self.assertRaisesRegex(Failure, "lacks the tensor layers.0.block_sparse_moe.experts.4.w3.weight"):
            self.daemon.call("prepare", model=folder)

    def test_packed_experts_with_too_few_bytes_are_refused(self) -> None:
        folder = self.checkpoint(CASES["gpt-oss-mxfp4"])
        for shard in folder.glob("*.safetensors"):
            shard.write_bytes(shard.read_bytes().replace(b"[6, 64, 3, 16]", b"[6, 64, 4, 16]"))
        with self.assertRaisesRegex(Failure, "down_proj_blocks does not match its"):
            self.daemon.call("prepare", model=folder)
