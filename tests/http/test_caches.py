"""Models in the Hugging Face cache and in Ollama's store, through pi, the socket and HTTP."""

import copy
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import unittest

import models
from cache_layouts import add_snapshot, add_to_ollama, checkpoint, put
from harness import BUILD, HELLO, Daemon, Endpoint, wait_until

LIBRARY = "registry.ollama.ai/library"


def state_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


class Cached(unittest.TestCase):
    def setUp(self):
        self.daemon = Daemon(self.addCleanup, {})
        self.home = self.daemon.home
        self.hub, self.ollama = self.home / ".cache/huggingface/hub", self.home / "ollama"
        # A pull that went to the network would fail at this port, where nobody listens.
        closed = socket.socket()
        self.addCleanup(closed.close)
        closed.bind(("127.0.0.1", 0))
        self.daemon.environment["HF_ENDPOINT"] = f"http://127.0.0.1:{closed.getsockname()[1]}"

    def bytes_of(self, model):
        return model.write(self.home / "scratch").read_bytes()

    def saying(self, word):
        return self.bytes_of(models.Model([word, "<|im_end|>"]))

    def in_parts(self, word, stem):
        whole = models.Model([word, "<|im_end|>"])
        files = {}
        for index in range(3):
            part = copy.copy(whole)
            part.keys = (whole.keys if index == 0 else {}) | {"split.no": index, "split.count": 3}
            part.tensors = dict(list(whole.tensors.items())[index::3])
            files[f"{stem}-{index + 1:05}-of-00003.gguf"] = self.bytes_of(part)
        return files

    def says(self, name):
        return self.daemon.call("generate", model=name, messages=HELLO, temperature=0)["text"]

    def refusal(self, name):
        return self.daemon.error("show", model=name)

    def listed(self):
        return {entry["name"]: entry for entry in self.daemon.call("list")["cached"]}

    def pi(self, *words, status=0, **options):
        done = self.daemon.run("pi", *words, **options)
        self.assertEqual(done.returncode, status, done.stderr)
        return done


class Names(Cached):
    def test_ollamas(self):
        paths = {
            f"{LIBRARY}/llama3.2/latest": ["llama3.2:latest", "llama3.2", "LLaMA3.2", "library/llama3.2"],
            f"{LIBRARY}/llama3.2/1b": ["llama3.2:1b", "https://registry.ollama.ai/library/llama3.2:1b"],
            "registry.ollama.ai/user/model/tag": ["user/model:tag"],
            "hf.co/Owner/Repo-GGUF/Q4_K_M": ["hf.co/Owner/Repo-GGUF:Q4_K_M", "hf.co/owner/repo-gguf:q4_k_m"],
            "example.test:5000/team/model/latest": [
                "example.test:5000/team/model:latest",
                "example.test:5000/team/model",
            ],
        }
        for path, names in paths.items():
            add_to_ollama(self.ollama, path, model=self.saying(names[0]), template=b"{{ .Prompt }}", params=b"{}")
        put(self.ollama / f"manifests/{LIBRARY}/llama3.2/.DS_Store", b"\0")
        self.daemon.start()
        self.assertEqual(set(self.listed()), {names[0] for names in paths.values()})
        for names in paths.values():
            self.assertEqual([self.says(name) for name in names], [names[0]] * len(names))
        for name in ("llama3.2:3b", "user/model", "model:tag", "llama3.2:", f"../manifests/{LIBRARY}/llama3.2"):
            self.assertRegex(self.refusal(name), "^model_not_found: .*llama3.2:1b")
        self.assertEqual(self.pi("ask", "-m", "llama3.2", "Hello").stderr, "")

    def test_the_hubs_with_and_without_links(self):
        files = {"m-Q8_0.gguf": self.saying("eight"), "m-Q4_K_M.gguf": self.saying("four"), "mmproj-f16.gguf": b"eyes"}
        files |= self.in_parts("split", "BF16/m-BF16")
        add_snapshot(self.hub, "o/links", files)
        add_snapshot(self.hub, "o/plain", files, links=False)
        self.daemon.start()
        expected = {":Q4_K_M": "four", ":Q8_0": "eight", ":BF16": "split"}
        self.assertEqual(set(self.listed()), {name + which for name in ("o/links", "o/plain") for which in expected})
        for name in ("o/links", "O/Plain", "hf.co/o/links"):
            for which, word in (expected | {"": "four", ":m-q8_0.gguf": "eight"}).items():
                self.assertEqual(self.says(name + which), word)
            self.assertRegex(self.refusal(name + ":F16"), "^model_not_found")

    def test_main_comes_before_other_revisions(self):
        add_snapshot(self.hub, "o/r", {"m-Q8_0.gguf": self.saying("main")})
        add_snapshot(self.hub, "o/r", {"m-Q8_0.gguf": self.saying("old"), "m-F16.gguf": self.saying("only")}, "b" * 40)
        self.daemon.start()
        self.assertEqual([self.says("o/r"), self.says("o/r:F16")], ["main", "only"])
        self.assertNotIn("warnings", self.daemon.call("show", model="o/r"))
        self.assertIn("revision bbbbbbb", self.daemon.call("show", model="o/r:F16")["warnings"][0])

    def test_the_store_wins_and_an_unclear_name_lists_its_choices(self):
        add_snapshot(self.hub, "o/two", {"base-Q8_0.gguf": self.saying("base"), "chat-Q8_0.gguf": self.saying("chat")})
        add_snapshot(self.hub, "o/both", {"m.gguf": self.saying("hub")})
        add_to_ollama(self.ollama, "registry.ollama.ai/o/both/latest", model=self.saying("ollama"))
        self.daemon.start()
        for name, words in {
            "o/two": ["base", "chat"],
            "o/two:Q8_0": ["base", "chat"],
            "o/both": ["ollama", "hub"],
        }.items():
            heading, *choices = self.refusal(name).split("\n  ")
            self.assertRegex(heading, "^invalid_params: .* could mean several")
            self.assertEqual([self.says(choice) for choice in choices], words)
        put(self.home / "models/o/both.gguf", self.saying("store"))
        self.assertEqual(self.says("o/both"), "store")
        self.assertNotIn("o/both", self.listed())

    def test_every_listed_name_leads_to_its_own_file(self):
        rng = random.Random(1)
        pieces = [
            ["", "a/", "Q8_0/"],
            ["m", "M", "m-chat", "q8_0"],
            ["", "-Q8_0", ".q8_0", "-Q4_K", "-Q4_K_M", "-fp16"],
        ]
        content = self.saying("x")
        for number in range(20):
            names = ["".join(map(rng.choice, pieces)) + ".gguf" for _ in range(rng.randint(1, 6))]
            add_snapshot(self.hub, f"o/r{number}", dict.fromkeys(names, content))
        self.daemon.start()
        listed = self.listed()
        self.assertEqual({entry["path"] for entry in listed.values()}, {str(path) for path in self.hub.rglob("*.gguf")})
        for name, entry in listed.items():
            self.assertEqual(self.daemon.call("show", model=name)["path"], entry["path"])

    def test_the_variables_in_their_order(self):
        self.daemon.start()
        hubs = {"HOME": ".cache/huggingface/hub", "XDG_CACHE_HOME": "huggingface/hub", "HF_HOME": "hub"}
        for variable, below in (hubs | {"HUGGINGFACE_HUB_CACHE": "", "HF_HUB_CACHE": ""}).items():
            folder = self.home / "HOME" / variable if variable != "HOME" else self.home / "HOME"
            add_snapshot(folder / below, "o/r", {"m.gguf": self.saying(variable)})
            self.daemon.environment[variable] = f"~/{variable}" if variable == "HF_HOME" else str(folder)
            self.assertEqual(self.pi("ask", "-m", "o/r", "Hello").stdout, variable)
        add_to_ollama(self.home / "HOME/.ollama/models", f"{LIBRARY}/m/latest", model=self.saying("home"))
        self.pi("show", "m", status=1)
        del self.daemon.environment["OLLAMA_MODELS"]
        self.assertEqual(self.pi("ask", "-m", "m", "Hello").stdout, "home")


class Faults(Cached):
    def test_of_ollamas(self):
        def add(name, **layers):
            return add_to_ollama(self.ollama, f"{LIBRARY}/{name}/latest", **layers)

        add("adapted", model=self.saying("a"), adapter=b"lora")
        add("cloud")
        add("tensors", tensor=b"t")
        add("gone", model=self.saying("b"))[1]["model"].unlink()
        add("short", model=self.saying("c"))[1]["model"].write_bytes(b"GGUF")
        blob = add("partial", model=self.saying("d"))[1]["model"]
        blob.rename(f"{blob}-partial")
        whole = add("whole", model=self.saying("e"), system=b"Be Mario.")[0]
        text = whole.read_text()
        damaged = ["", text[:-9], "[]", "{}", text.replace("sha256:", "sha256:../"), text.replace('"size"', '"bytes"')]
        for number, manifest in enumerate(damaged):
            put(whole.with_name(str(number)), manifest.encode())
        os.mkfifo(whole.with_name("pipe"))
        expected = {
            "adapted:latest": "unsupported_model: .* has an adapter",
            "cloud:latest": "unsupported_model: .* no weights on this machine",
            "tensors:latest": "unsupported_model: .* not as GGUF",
            "gone:latest": "bad_model: .* is missing; run `ollama pull gone:latest`",
            "short:latest": "bad_model: .* has 4 bytes in place of",
            "partial:latest": "bad_model: .* partly downloaded",
            **{f"whole:{tag}": f"bad_model: .*manifest .*whole/{tag}: " for tag in (*range(len(damaged)), "pipe")},
        }
        self.daemon.start()
        for name, pattern in expected.items():
            self.assertRegex(self.refusal(name), "^" + pattern)
        self.assertEqual({name for name, entry in self.listed().items() if entry["problem"]}, set(expected))
        self.assertEqual([model["id"] for model in self.daemon.request("/v1/models").body["data"]], ["whole:latest"])
        reply = self.daemon.post("/v1/chat/completions", model="whole", messages=HELLO, temperature=0)
        self.assertEqual(reply["choices"][0]["message"]["content"], "e")
        self.assertIn("without the system message", reply["warnings"][0])

    def test_of_the_hubs(self):
        shard = "model-00002-of-00012.safetensors"
        (add_snapshot(self.hub, "o/part", self.in_parts("a", "m")) / "m-00001-of-00003.gguf").unlink()
        (add_snapshot(self.hub, "o/blob", {"m.gguf": self.saying("b")}) / "m.gguf").resolve().unlink()
        (add_snapshot(self.hub, "o/shard", checkpoint(models.counting())) / shard).unlink()
        add_snapshot(self.hub, "o/index", {"config.json": b"{}", "model.safetensors.index.json": b"{"})
        put(self.hub / "models--o--begun/blobs/12.34.incomplete", b"GG")
        add_snapshot(self.hub, "o/tokenizer", {"config.json": b"{}", "tokenizer.json": b"{}"})
        add_snapshot(self.hub, "o/bert", {"config.json": b'{"architectures": ["BertModel"]}', "model.safetensors": b""})
        expected = {
            "o/part": 'lacks "m-00001-of-00003.gguf"',
            "o/blob": "lost the blob",
            "o/shard": f'lacks "{shard}"',
            "o/index": "index.json: it is not valid JSON",
            "o/begun": "has not finished",
        }
        self.daemon.start()
        self.assertEqual(set(self.listed()), set(expected))
        for name, words in expected.items():
            self.assertRegex(self.refusal(name), f"^bad_model: .*{words}")


class Use(Cached):
    def fill(self):
        add_to_ollama(self.ollama, f"{LIBRARY}/m/latest", model=self.saying("ollama"), system=b"Be Mario.")
        add_snapshot(self.hub, "o/gguf", self.in_parts("hub", "m"))
        add_snapshot(self.hub, "o/checkpoint", checkpoint(models.counting()))

    def use_them_all(self, **options):
        before = state_of(self.hub) | state_of(self.ollama)
        listing = self.pi("list", **options).stdout
        self.assertRegex(
            listing, r"m:latest .* Ollama\no/checkpoint .* a checkpoint.*\no/gguf .* Hugging Face cache\n$"
        )
        asked = self.pi("ask", "-m", "m", "Hello", **options)
        self.assertEqual((asked.stdout, asked.stderr.count("system message")), ("ollama", 1))
        self.assertIn("where it lies", self.pi("pull", "o/gguf", **options).stderr)
        self.assertEqual(self.pi("ask", "-m", "o/gguf", "Hello", **options).stdout, "hub")
        self.assertRegex(self.pi("ps", **options).stdout, r"\no/gguf ")
        self.assertIn("`ollama rm m:latest`", self.pi("rm", "m", status=1, **options).stderr)
        self.assertIn("`hf cache rm model/o/gguf`", self.pi("rm", "o/gguf", status=1, **options).stderr)
        self.assertIn("`pi pull o/checkpoint`", self.pi("show", "o/checkpoint", status=1, **options).stderr)
        self.assertEqual(self.daemon.call("list")["models"], [])

        self.assertEqual(self.pi("prepare", "o/checkpoint", "--type", "F16", **options).stdout, "o/checkpoint:F16\n")
        self.pi("pull", "o/checkpoint:F32", **options)
        self.pi("pull", "o/checkpoint", **options)
        counted = [models.counting().ids[word] for word in ("▁one", "▁two")]
        for name in ("o/checkpoint:F16", "o/checkpoint:F32", "o/checkpoint"):
            reply = self.daemon.call("generate", model=name, tokens=[7], max_tokens=2, temperature=0)
            self.assertEqual(reply["tokens"], counted)
            self.pi("rm", name, **options)
        self.assertEqual(state_of(self.hub) | state_of(self.ollama), before)

    def start_without_our_caches(self):
        ours = self.daemon.environment
        self.daemon.environment = ours | {"HOME": str(self.home / "other"), "OLLAMA_MODELS": str(self.home / "other")}
        self.daemon.start()
        self.daemon.environment = ours

    def test_those_that_the_daemon_sees(self):
        self.fill()
        self.daemon.start()
        self.use_them_all()
        self.assertEqual(
            [model["id"] for model in self.daemon.request("/v1/models").body["data"]], ["m:latest", "o/gguf"]
        )
        self.daemon.environment["HF_ENDPOINT"] = "nonsense"
        self.assertIn("check HF_ENDPOINT", self.pi("pull", "--ignore-cache", "o/gguf", status=1).stderr)
        shutil.rmtree(self.hub)
        self.pi("unload", "o/gguf")
        self.assertNotIn("o/gguf", self.pi("ps").stdout)

    def test_those_that_only_pi_sees(self):
        self.fill()
        self.start_without_our_caches()
        self.use_them_all()
        self.assertEqual(self.daemon.request("/v1/completions", {"model": "o/gguf", "prompt": "a"}).status, 404)

    def test_the_classic_server_passes_its_model(self):
        self.fill()
        self.start_without_our_caches()
        with (self.home / "output").open("w") as output:
            process = subprocess.Popen(
                ["server", "-m", "o/gguf", "--port", "0"], env=self.daemon.environment, stdout=output
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        server = Endpoint()
        server.port = int(
            wait_until(lambda: re.search(r":(\d+)\n", (self.home / "output").read_text()), "it listens")[1]
        )
        self.assertEqual(server.post("/completion", prompt="a", temperature=0)["content"], "hub")

    def test_the_settings(self):
        self.fill()
        text = 'default_model = "m"\n[aliases]\nchat = "o/gguf"\n[models."m"]\ncontext = 77\npin = true\n'
        config = put(self.home / "config.toml", text.encode())
        self.daemon.start("--config", config)
        self.daemon.await_log("loaded m:latest")
        self.assertEqual((self.daemon.call("show")["usable_context"], self.says("chat")), (77, "hub"))
        config.write_text('search_caches = false\nollama_store = "ollama"\n')
        self.daemon.process.send_signal(signal.SIGHUP)
        self.daemon.await_log("reloaded")
        self.assertEqual(
            [entry["name"] for entry in json.loads(self.pi("list", "--json").stdout)["cached"]], ["m:latest"]
        )
        self.assertIn("there is no model", self.pi("show", "o/gguf", status=1).stderr)

    @unittest.skipUnless(os.geteuid() == 0, "it takes root to be several users")
    def test_the_daemon_reads_nothing_for_a_user_who_could_not(self):
        self.fill()
        self.daemon.start("--huggingface-cache", self.home / "shared")
        self.assertEqual(self.says("m"), "ollama")
        self.daemon.socket.chmod(0o777)
        self.home.chmod(0o755)
        shutil.copy(BUILD / "bin/pi", self.home)
        private = self.home / "alice"
        self.hub, self.ollama = private / ".cache/huggingface/hub", private / "ollama"
        add_to_ollama(self.ollama, f"{LIBRARY}/hers/latest", model=self.saying("hers"))
        alice, bob = {"user": 61001, "extra_groups": []}, {"user": 61002, "extra_groups": []}
        os.chown(private, alice["user"], -1)
        private.chmod(0o700)
        self.daemon.environment |= {"PATH": str(self.home), "HOME": str(private), "OLLAMA_MODELS": str(self.ollama)}

        self.assertEqual(self.pi("ask", "-m", "hers", "Hello", **alice).stdout, "hers")
        for name in ("hers", "m", "m:latest", "o/gguf", "o/checkpoint"):
            for command in ("show", "prepare", "unload", "rm"):
                refusal = self.pi(command, name, status=1, **bob).stderr
                self.assertRegex(refusal, "there is no model")
                self.assertNotIn("name one of", refusal)
        self.assertEqual(self.pi("list", **bob).stdout, "")
        self.pi("unload", "hers", **alice)
        add_snapshot(self.home / "shared", "o/shared", {"m.gguf": self.saying("shared")})
        self.assertEqual(json.loads(self.pi("show", "o/shared", "--json", **bob).stdout)["name"], "o/shared")
        shutil.rmtree(self.ollama)
        shutil.rmtree(self.home / "shared")
        self.fill()
        self.use_them_all(**alice)
