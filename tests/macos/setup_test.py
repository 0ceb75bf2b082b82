"""What a Mac's set-up runs, with stand-ins for its programs."""

import os
import plistlib
import subprocess
import tempfile
import time
import tomllib
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["POWERINFER_BUILD"])


class Setup(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def dependencies(self, *groups, **programs):
        brew = r'if [ "$1" = list ]; then printf "cmake\nboost-build\nfmt\n"; else echo "brew $*"; fi'
        usual = {"uname": "echo Darwin", "sw_vers": "echo 26.1", "xcode-select": "true", "brew": brew}
        tools = Path(tempfile.mkdtemp(dir=self.folder))
        for name, script in (usual | programs).items():
            if script:
                (tools / name).write_text(f"#!/bin/sh\n{script}\n")
                (tools / name).chmod(0o755)
        return subprocess.run(
            [ROOT / "scripts/dependencies", *groups],
            env={"PATH": f"{tools}:/usr/bin:/bin"},
            capture_output=True,
            text=True,
        )

    def test_homebrew_installs_only_what_is_missing(self):
        result = self.dependencies("build", "test")
        self.assertEqual(result.returncode, 0, result.stderr)
        words = result.stderr.splitlines()[-1].split()
        self.assertEqual(words[:2], ["brew", "install"])
        self.assertEqual({"cmake", "fmt", "boost", "googletest"} & set(words), {"boost", "googletest"})

    def test_a_mac_that_is_not_ready_is_told_what_to_do(self):
        for groups, programs, remedy in (
            (["build"], {"sw_vers": "echo 15.7.1"}, "needs 26 or later"),
            (["build"], {"xcode-select": "false"}, "xcode-select --install"),
            (["build"], {"brew": None}, "brew.sh"),
            (["rocm"], {}, "only for Debian"),
        ):
            result = self.dependencies(*groups, **programs)
            self.assertEqual(result.returncode, 1)
            self.assertIn(remedy, result.stderr)

    def test_the_agent_runs_a_daemon_that_pi_finds_and_that_leaves_cleanly(self):
        prefix = self.folder / "a & <b> $c"
        variables = {
            "CMAKE_INSTALL_PREFIX": prefix,
            "source_dir": ROOT,
            "binary_dir": BUILD / "packaging",
            "service_manager": "launchd",
        }
        flags = [f"-D{name}={value}" for name, value in variables.items()]
        subprocess.run(["cmake", *flags, "-P", ROOT / "packaging/by_prefix.cmake"], check=True, capture_output=True)
        (prefix / "bin").symlink_to(BUILD / "bin")
        agent = plistlib.loads((prefix / "share/powerinfer/local.powerinferd.plist").read_bytes())
        self.assertFalse((prefix / "lib/systemd").exists())
        defaults = (ROOT / "etc/powerinferd.toml").read_text().splitlines()
        [drain] = [tomllib.loads(line[1:]) for line in defaults if line.startswith("#drain_timeout")]
        self.assertGreater(agent["ExitTimeOut"], drain["drain_timeout"])

        log = self.folder / "Library/Logs/powerinferd.log"
        log.parent.mkdir(parents=True)
        log.touch()
        environment = {"HOME": str(self.folder), "POWERINFER_SYSTEM_SOCKET": str(self.folder / "none")}
        environment["OLLAMA_MODELS"] = str(self.folder / "ollama")
        with subprocess.Popen(agent["ProgramArguments"], env=environment) as daemon:
            try:
                socket = self.folder / ".local/state/powerinfer/powerinfer.sock"
                while str(socket) not in log.read_text() and daemon.poll() is None:
                    time.sleep(0.02)
                found = subprocess.check_output([BUILD / "bin/pi", "socket"], env=environment, text=True)
                self.assertEqual(found.strip(), str(socket))
            finally:
                daemon.terminate()
        # Any other status would make launchd start it again.
        self.assertEqual(daemon.returncode, 0)


if __name__ == "__main__":
    unittest.main()
