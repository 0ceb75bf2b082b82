"""The original PowerInfer's programs, with the command lines of its READMEs."""

import math
import re
import shlex
import shutil
import signal
import subprocess
import unittest

import models
from harness import GOLDEN, HELLO, PATIENCE, Daemon, Endpoint, wait_until

SPARSE = GOLDEN / "llama-f16.powerinfer.gguf"


class Classic(unittest.TestCase):
    def setUp(self):
        self.daemon = Daemon(self.addCleanup, {})
        self.home = self.daemon.home
        for name, model in {"count": models.counting(), "endless": models.endless(), "noisy": models.noisy()}.items():
            model.write(self.home / f"{name}.gguf")

    def run_line(self, line, text="", status=0):
        done = self.daemon.run(*shlex.split(line), text=text, cwd=self.home)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def test_main_prints_the_prompt_the_text_and_the_timings(self):
        self.daemon.start()
        for name, flags in (("main", ""), ("powerinfer-main", "--vram-budget 8"), ("main", "-ngl 12")):
            done = self.run_line(f'{name} -m ./count.gguf -n 128 -t 8 -p "Once upon a time" {flags}')
            self.assertEqual(done.stdout, "Once upon a time one two three four")
            self.assertIn("8 threads were asked for, and the daemon has 1", done.stderr)
            self.assertEqual("uses no GPU" in done.stderr, flags != "")
            self.assertRegex(
                done.stderr, r" \[end of text\]\n(?s:.*)llama_print_timings:        eval time = .* ms /     3 runs"
            )

    def test_mains_flags(self):
        self.daemon.start()
        (self.home / "prompt").write_bytes("\ufeffa\r\nb\r\n".encode("utf-16-le"))
        (self.home / "grammar").write_text('root ::= " one" "!"')
        for flags, output in (
            ("-f prompt --n_predict 1", "a\nb one"),
            (r"-e -p 'a\n\x41\\\q' -n 1", "a\nA\\\\q one"),
            ("-p a -r thr -r nothing", "a one two thr"),
            ("-p a --grammar-file grammar", "a one!"),
            (f"-p a -n 2 --temp 0 -l {models.FIRST_BYTE + ord('x')}+100 --mirostat 0 --typical 1.0", "axx"),
            ("-p '-x' -n 0 --color", "\x1b[33m-x\x1b[0m"),
        ):
            self.assertEqual(self.run_line(f"main -m count.gguf {flags}").stdout, output)
        seeded = [
            self.run_line(f"main -m noisy.gguf --random-prompt --ignore-eos -n 20 -s {seed}").stdout
            for seed in (1, 1, 2)
        ]
        self.assertEqual([text == seeded[0] for text in seeded], [True, True, False])

    def test_main_goes_on_past_the_context_and_says_so(self):
        self.daemon.start()
        done = self.run_line("main -m endless.gguf -p a -c 16 -n 100 --keep -1")
        self.assertEqual((done.stdout, done.stderr.count("the oldest text is dropped")), ("a" + " tick tock" * 50, 1))
        self.assertEqual(self.run_line("main -m endless.gguf -p a -c 8 -n -2").stdout, "a" + " tick tock" * 3)
        self.assertIn(
            "the most is 12; raise -c", self.run_line(f"main -m endless.gguf -c 16 -p {'a' * 12}", status=1).stderr
        )

    def test_main_takes_turns(self):
        self.daemon.start()
        done = self.run_line('main -m count.gguf -n -1 -r " two" --in-prefix " " --in-suffix AI: -i -p a', "x\\\ny\n\n")
        self.assertEqual(done.stdout, "a one two AI: one two  three four\n two ")
        self.assertEqual(self.run_line("main -m count.gguf -ins", "x\n").stdout, "\n>  one two three four\n\n> ")

    def test_ctrl_c_hands_over_to_the_user(self):
        self.daemon.hold("step-3")
        self.daemon.start_gated()
        command = ["main", "-m", self.home / "endless.gguf", "-i", "-p", "a", "--in-prefix", "you:"]
        with subprocess.Popen(
            command,
            env=self.daemon.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as main:
            self.assertEqual(main.stdout.read(11), b"a tick tock")
            main.send_signal(signal.SIGINT)
            self.assertEqual((main.communicate(timeout=PATIENCE)[0], main.returncode), (b"\nyou:", 0))

    def test_refuses_a_flag_by_name_before_it_needs_a_daemon(self):
        for line in (
            "main --mlock",
            "main --lora x",
            "main --mirostat 2",
            "main --nothing",
            "main -n",
            "main --top-p x",
            "server --path x",
            "perplexity --hellaswag",
            "quantize --pure",
        ):
            self.assertIn(f": {line.split()[1]}: ", self.run_line(line, status=2).stderr)
        self.assertIn("Q5_K_M: not supported", self.run_line("quantize a b Q5_K_M", status=2).stderr)
        self.assertIn("needs a key", self.run_line("server --host 0.0.0.0", status=1).stderr)
        self.assertIn("--vram-budget GIB", self.run_line("main --help").stdout)

    def test_vram_flags_hold_for_their_run(self):
        self.daemon.start("--backend", "emulated", "--reserve-tokens", 32)

        def used(flags):
            self.run_line(f"main -m {SPARSE} -p a -n 1 {flags}")
            return self.daemon.call("status")["models"][0]["device_bytes"]

        everything = used("")
        self.assertIn(used(f"--vram-budget {0.8 * everything / 2**30:.9f}"), range(1, int(0.8 * everything)))
        # The output matrix counts as a third layer.
        whole = self.daemon.call("show", model=SPARSE, vram_budget="1024G")["placement"]["whole_model_bytes"]
        used("-ngl 1")
        self.assertEqual(self.daemon.call("status")["models"][0]["vram_cap"], whole // 3)
        self.assertEqual((used("-ngl 0"), used("-ngl 99")), (0, everything))

    def test_threads_limit_a_run_and_change_no_result(self):
        self.daemon.start("--threads", 3)
        results = [
            self.daemon.call("score", model=SPARSE, tokens=list(range(1, 30)), threads=count)
            for count in (1, 0, 2, 1, 9)
        ]
        self.assertEqual(results, results[:1] * 5)

    def test_cache_types_are_compared_with_the_daemons(self):
        self.daemon.start("--cache-type", "q8_0")
        line = "main -m ./count.gguf -p a -n 1 -ctk q8_0 -ctv "
        self.assertNotIn("not applied", self.run_line(line + "q8_0").stderr)
        self.assertIn("not applied: keys and values are q8_0", self.run_line(line + "f16").stderr)
        self.assertIn("-ctv: must be f16 or q8_0", self.run_line(line + "q4_0", status=2).stderr)

    def test_batched(self):
        self.daemon.start()
        done = self.run_line('batched ./count.gguf "Hello my name is" 4')
        self.assertIn("prompt = Hello my name is, n_parallel = 4, n_len = 32", done.stdout)
        for number in range(4):
            self.assertIn(f"sequence {number}:\n\nHello my name is one two three four\n\n", done.stderr)
        self.assertIn("main: decoded 16 tokens in", done.stderr)
        self.assertIn(" a tick tock\n", self.run_line("batched endless.gguf a 1 5").stderr)

    def test_perplexity_scores_the_second_half_of_whole_chunks(self):
        self.daemon.start()
        text = "Whole chunks only, and never the rest.\n"
        (self.home / "text").write_text(text)
        tokens = self.daemon.call("tokenize", model=self.home / "noisy.gguf", text=text[:-1])["tokens"]
        losses, wanted = [], ""
        for number in range(len(tokens) // 12):
            chunk = [models.BOS, *tokens[12 * number + 1 : 12 * number + 12]]
            losses += self.daemon.call("score", model=self.home / "noisy.gguf", tokens=chunk)["logprobs"][-5:]
            wanted += f"[{number + 1}]{math.exp(-sum(losses) / len(losses)):.4f},"
        lines = self.run_line("perplexity -m noisy.gguf -f text -c 12").stdout.splitlines()
        self.assertEqual(lines[0], wanted)
        self.assertRegex(lines[1], rf"^Final estimate: PPL = {wanted.rpartition(']')[2][:-1]} \+/- \d+\.\d{{5}}$")
        self.assertIn("needs 1024", self.run_line("perplexity -m noisy.gguf -f text", status=1).stderr)

    def test_quantize_writes_the_file_that_prepare_does(self):
        self.daemon.start()
        shutil.copy(SPARSE, self.home / "in.gguf")
        self.assertIn("quantize time", self.run_line("quantize ./in.gguf './o u t.gguf' Q4_0").stdout)
        self.run_line("quantize in.gguf 2 4")
        with open(self.daemon.call("prepare", model=SPARSE, type="Q4_0")["path"], "rb") as file:
            wanted = file.read()
        for name in ("o u t.gguf", "ggml-model-Q4_0.gguf"):
            self.assertEqual((self.home / name).read_bytes(), wanted)
        self.assertIn("--allow-requantize", self.run_line("quantize 'o u t.gguf' in.gguf Q8_0", status=1).stderr)
        self.run_line("quantize in.gguf iq.gguf IQ4_NL")
        self.assertIn("already quantised", self.run_line("quantize iq.gguf in.gguf Q8_0", status=1).stderr)
        (self.home / "cut.gguf").write_bytes(wanted[:-100])
        self.run_line("quantize --allow-requantize cut.gguf in.gguf Q8_0", status=1)
        self.assertEqual(
            ((self.home / "in.gguf").read_bytes(), list(self.home.glob("*.partial"))), (SPARSE.read_bytes(), [])
        )
        self.assertIn("output must be one of files", self.daemon.error("prepare", model=SPARSE, output=self.home / "x"))

    def test_server_serves_its_file_under_any_name_and_outlasts_the_daemon(self):
        self.daemon.start()
        with (self.home / "output").open("w") as output:
            command = shlex.split("server -m endless.gguf -c 64 -a mine -n 70 --port 0 -np 2 -cb --embedding")
            process = subprocess.Popen(command, env=self.daemon.environment, cwd=self.home, stdout=output)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        server = Endpoint()
        listening = r"llama server listening at http://127.0.0.1:(\d+)\n"
        server.port = int(wait_until(lambda: re.search(listening, (self.home / "output").read_text()), "it listens")[1])

        reply = server.post("/v1/chat/completions", model=str(self.home / "count.gguf"), messages=HELLO, max_tokens=2)
        self.assertEqual((reply["model"], reply["choices"][0]["message"]["content"]), ("mine", "tick tock"))
        reply = server.post("/completion", prompt="a", n_predict=500)
        settings = reply["generation_settings"]
        self.assertEqual((reply["tokens_predicted"], settings["n_predict"], settings["repeat_penalty"]), (61, 70, 1.1))
        self.assertEqual([model["id"] for model in server.request("/v1/models").body["data"]], ["mine"])
        self.assertEqual(server.request("/props").body["default_generation_settings"]["n_ctx"], 64)
        self.daemon.stop()
        self.assertEqual(server.request("/health").status, 503)
        self.daemon.start()
        self.assertEqual(len(server.post("/embedding", content="a")["embedding"]), models.WIDTH)
