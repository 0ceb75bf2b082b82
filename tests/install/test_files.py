"""What the packages and `cmake --install` put on a machine, and take away."""

import json
import shutil
import subprocess
from pathlib import Path

from fixture import BUILD, GOLDEN, MODEL, SOURCE, STORE, MachineTest, call, on_host, packages, scratch_folder
from machine import Machine

SHORT_NAME_FILES = [
    "bin/pi",
    "share/man/man1/pi.1.gz",
    "share/bash-completion/completions/pi",
    "share/zsh/vendor-completions/_pi",
    "share/fish/vendor_completions.d/pi.fish",
]


def traces(machine: Machine) -> set[str]:
    """Whatever the system has gained that is named after the product."""
    changes = machine.root.with_name("changes")
    found = (path.relative_to(changes) for path in changes.rglob("*") if not path.is_char_device())
    ours = {f"/{path}" for path in found if "powerinfer" in path.name or path.name.strip("_").split(".")[0] == "pi"}
    return {path for path in ours if not path.startswith(("/root/", "/home/", "/tmp/"))}


class Packages(MachineTest):
    def test_removing_and_purging_leave_only_the_models(self) -> None:
        self.install_service()
        pid = self.show("MainPID")
        self.install(*(file for name, file in packages().items() if name != "powerinfer"))
        vendors = {path.stem for path in BUILD.glob("lib/powerinfer/*.so")} & {"cuda", "rocm"}
        self.assertEqual(set(packages()), {"powerinfer", "powerinfer-dev", *(f"powerinfer-{v}" for v in vendors)})
        self.assertEqual({backend["name"] for backend in self.status()["backends"]}, {"cpu", *vendors})
        self.assertEqual(self.show("MainPID") != pid, bool(vendors))
        self.assertEqual(self.sh("dpkg -L powerinfer | grep '[.]so$'"), "/usr/lib/powerinfer/cpu.so")
        self.assertIn("libcurl", self.sh("dpkg-query -W -f '${Depends}' powerinfer"))
        self.assert_service_answers()

        self.sh("echo '# mine' >>/etc/powerinferd.toml; dpkg --remove " + " ".join(packages()))
        self.assertEqual((self.show("ActiveState"), self.show("LoadState")), ("inactive", "not-found"))
        self.assertEqual([path for path in traces(self.machine) if path.startswith("/usr/")], [])
        self.install(packages()["powerinfer"])
        self.assertEqual(self.sh("tail -1 /etc/powerinferd.toml"), "# mine")
        self.assert_service_answers()

        self.assertIn("are kept", self.sh("dpkg --purge " + " ".join(packages())))
        self.assertEqual(traces(self.machine), {"/var/lib/powerinfer"})
        self.install(packages()["powerinfer"])
        self.sh("pi rm tiny; dpkg --purge powerinfer")
        self.assertEqual(traces(self.machine), set())

    def test_debians_pi_keeps_its_name_whichever_comes_first(self) -> None:
        folder = scratch_folder()
        download = subprocess.run(["apt-get", "download", "pi", "libcln6"], cwd=folder, capture_output=True, text=True)
        if download.returncode != 0:
            self.skipTest(f"apt cannot get Debian's pi: {download.stderr.strip()}")
        theirs = sorted(folder.glob("*.deb"))

        def assert_theirs() -> None:
            self.assertEqual(self.sh("pi 6"), "3.14159")
            self.assertEqual(self.sh("dpkg --verify pi"), "")
            self.assertEqual([name for name in SHORT_NAME_FILES if (self.machine.root / "usr" / name).is_symlink()], [])

        def assert_ours() -> None:
            self.assert_service_answers()
            self.assertEqual([name for name in SHORT_NAME_FILES if not self.machine.path(f"/usr/{name}").exists()], [])

        self.install_service()
        assert_ours()
        self.install(*theirs)
        assert_theirs()
        self.assert_service_answers(program="powerinfer")
        self.sh("dpkg --purge powerinfer")
        assert_theirs()
        self.assertIn("type powerinfer instead", self.install(packages()["powerinfer"]))
        assert_theirs()
        self.assert_service_answers(program="powerinfer")
        self.sh("dpkg --remove pi")
        assert_ours()

    def test_man_pages_and_three_shells_know_the_flags_and_models(self) -> None:
        self.install_service()
        for page, flag in (("pi", "--repeat-penalty X"), ("powerinfer", "--no-stdin"), ("powerinferd", "--models-dir")):
            shown = self.machine.attempt(f"MANWIDTH=200 man --warnings=w {page}", "alice")
            self.assertIn(flag, shown.stdout)
            self.assertEqual(shown.stderr, "")

        shutil.copy(MODEL, self.machine.path(f"{STORE}/some:Q8_0.gguf"))
        shutil.copy(MODEL, self.machine.path(f"{STORE}/two words.gguf"))
        self.give_model("alice")
        shutil.copy(Path(__file__).with_name("press-tab"), self.machine.path("/usr/local/bin"))
        cases = {
            "pi perp": "perplexity",
            "powerinfer ask --no-st": "ask|--no-stdin",
            "pi ask -m ti": "ask|-m|tiny",
            "pi ask --model=ti": "ask|--model=tiny",
            "pi load some:Q": "load|some:Q8_0",
            "pi load tw": "load|two words",
            "pi show ./mo": "show|./model.gguf",
            "pi show ~/mo": "show|/home/alice/model.gguf",
            "powerinferd --handover ev": "--handover|events",
        }
        for shell in ("bash", "zsh", "fish"):
            with self.subTest(shell):
                typed = " ".join(f"'{line}'" for line in cases)
                self.assertEqual(self.sh(f"press-tab {shell} {typed}", "alice").splitlines(), list(cases.values()))

    def test_the_example_plugin_builds_from_the_installed_files_and_serves(self) -> None:
        self.install_service()
        self.install(packages()["powerinfer-dev"])
        self.sh(
            "cmake -G Ninja -S /usr/share/doc/powerinfer-dev/example -B example -DCMAKE_C_FLAGS='-Wall -Wextra -Werror'"
            "; cmake --build example; cmake --install example"
            "; echo 'backend = \"example\"' >/etc/powerinferd.toml; systemctl restart powerinferd"
        )
        self.assertIn("example", [device["name"] for device in self.status()["devices"]])
        self.assert_service_answers()
        models = sorted(GOLDEN.glob("*-f16*.gguf"))
        self.assertGreater(len(models), 3)
        for model in models:
            with self.subTest(model.name):
                shutil.copy(model, self.machine.path(STORE))
                golden = json.loads(model.with_suffix(".json").read_text())
                reply = call(self.socket(), "score", {"model": model.name, "tokens": golden["tokens"], "logits": True})
                pairs = zip(sum(reply["result"]["logits"], []), sum(golden["logits"], []), strict=True)
                self.assertLess(max(abs(ours - right) for ours, right in pairs), golden["tolerance"])
        shutil.copy(GOLDEN / "llama-q4_0.powerinfer.gguf", self.machine.path(f"{STORE}/quantised.gguf"))
        self.assertIn("example plugin runs only", self.machine.attempt("pi load quantised", "alice").stderr)


class FromSource(MachineTest):
    def cmake_install(self, *options: str) -> None:
        manifest = BUILD / "install_manifest.txt"
        if manifest.exists():  # of a real installation, which needs it to be removed
            self.addCleanup(manifest.write_bytes, manifest.read_bytes())
        else:
            self.addCleanup(manifest.unlink, missing_ok=True)
        on_host("env", f"DESTDIR={self.machine.root}", "cmake", "--install", BUILD, *options)

    def test_the_service_runs_from_usr_local_with_the_checkout_gone(self) -> None:
        self.cmake_install()
        self.assertEqual(self.sh(f"ls -A {SOURCE} 2>/dev/null || true"), "")
        self.sh("systemd-sysusers; systemctl daemon-reload; systemctl enable --now powerinferd")
        self.assertIn("/usr/local/bin/powerinferd --config /etc/powerinferd.toml", self.show("ExecStart"))
        self.admit_users()
        self.assert_service_answers()
        self.assertNotIn("emulated", self.sh("ls /usr/local/lib/powerinfer"))

        shutil.copy(BUILD / "install_manifest.txt", self.machine.path("/root"))
        self.sh("systemctl disable --now powerinferd.socket powerinferd.service")
        self.sh("/usr/local/libexec/powerinfer/pi-links remove; xargs -d '\\n' rm <install_manifest.txt")
        left = {path for path in traces(self.machine) if not (self.machine.root / path[1:]).is_dir()}
        self.assertEqual(left, {"/etc/powerinferd.toml"})

    def test_a_prefix_can_be_moved_and_keeps_what_was_there(self) -> None:
        self.machine.write("/opt/my 100%/etc/powerinferd.toml", "# mine")
        self.machine.write("/opt/my 100%/bin/pi", "another's")
        self.cmake_install("--prefix", "/opt/my 100%")
        self.assertEqual(self.sh("cd /opt/my*; cat etc/powerinferd.toml bin/pi"), "# mineanother's")
        self.assertFalse(self.machine.path("/etc/powerinferd.toml").exists())
        self.sh("systemd-sysusers /opt/my*/lib/sysusers.d/powerinfer.conf")
        self.sh("cp /opt/my*/lib/systemd/system/* /etc/systemd/system; systemctl start powerinferd")
        self.assertEqual(self.status()["backends"][0]["path"], "/opt/my 100%/lib/powerinfer/cpu.so")

        self.sh("systemctl stop powerinferd.socket; mv /opt/my* /opt/moved")
        self.give_model("eve")
        self.assert_answers("eve", "~/model.gguf", "/opt/moved/bin/powerinfer")
        flags = self.sh("PKG_CONFIG_PATH=/opt/moved/share/pkgconfig pkg-config --cflags powerinfer-plugin")
        self.sh(f"echo '#include <powerinfer_allowance.h>' | cc {flags} -fsyntax-only -x c -")
