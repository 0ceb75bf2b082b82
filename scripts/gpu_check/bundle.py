"""An archive that runs the check on a machine with nothing but glibc, Python, NumPy and a GPU's driver."""

import re
import tarfile
from pathlib import Path

from programs import ROOT, Failure, run

from gpu_check.gpu import BUNDLED, FALLBACK, PROGRAMS, Build
from gpu_check.report import size

MOST_BYTES = 64 << 20
FOLDER = "gpu-check"
SOURCES = ["LICENSE", "docs/gpu-check.md", "tests/golden/*", "scripts/gpu-check", "scripts/gpu_check/*.py"]
SOURCES += [f"scripts/{name}.py" for name in ("make_model", "model_shapes", "model_writer", "programs")]
# The parts of glibc must match the machine's loader, and the driver's library its kernel module.
MACHINES_OWN = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda))\.so")
COMPILERS_OWN = re.compile(r"lib(stdc\+\+|gcc_s)\.so")


def libraries_of(program: Path) -> dict[str, Path]:
    libraries = {}
    for name, path in re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", run("ldd", program), re.MULTILINE):
        if MACHINES_OWN.match(Path(name).name):
            continue
        if path == "not found":
            raise Failure(f"{program} needs {name}, which is not installed; make the bundle where it was built")
        libraries[f"build/{FALLBACK if COMPILERS_OWN.match(name) else BUNDLED}/{name}"] = Path(path)
    return libraries


def write_bundle(build: Build, path: Path) -> str:
    programs = [build.folder / name for name in PROGRAMS]
    plugins = sorted((build.folder / "lib/powerinfer").glob("*.so"))
    files = {str(file.relative_to(ROOT)): file for pattern in SOURCES for file in sorted(ROOT.glob(pattern))}
    for file in programs + plugins:
        files[f"build/{file.relative_to(build.folder)}"] = file
        # ROCm's runtime is far too large, and has to be the machine's own.
        if file.stem != "rocm":
            files |= libraries_of(file)
    with tarfile.open(path, "w:gz", dereference=True, compresslevel=6) as archive:
        for name, file in files.items():
            archive.add(file, f"{FOLDER}/{name}")
    taken = path.stat().st_size
    if taken >= MOST_BYTES:
        path.unlink()
        raise Failure(f"the bundle took {size(taken)}, and must be under {size(MOST_BYTES)}; use a release build")
    return (
        f"{path} has {size(taken)}, with the backends {', '.join(plugin.stem for plugin in plugins)}. To run it:\n"
        f"  tar xf {path.name} && {FOLDER}/scripts/gpu-check"
    )
