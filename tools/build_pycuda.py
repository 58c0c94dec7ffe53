"""Builds pycuda, which has no wheel, into this environment on a machine that may have no CUDA driver.

It needs the toolkit's headers and a C++ compiler, and takes a few minutes. `make test-pycuda` runs it.
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from symop.runtime.cuda.libraries import toolkit_folders

RELEASE = "2026.1"
NOT_SUPPORTED = 801


def run(*command: object, folder: Path | None = None) -> None:
    subprocess.run([str(word) for word in command], cwd=folder, check=True)


def pip(*arguments: object) -> None:
    run(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def write_refusals(header: Path, path: Path) -> None:
    """C that defines every function of the driver API, as not supported."""
    declarations = subprocess.run(["cc", "-E", "-P", header], capture_output=True, text=True, check=True)
    names = sorted(set(re.findall(r"CUresult\s+(cu\w+)\s*\(", declarations.stdout)))
    path.write_text("".join(f"int {name}(void) {{ return {NOT_SUPPORTED}; }}\n" for name in names))


def main() -> None:
    toolkit = next((folder for folder in toolkit_folders() if (folder / "include/cuda.h").exists()), None)
    if toolkit is None or not shutil.which("c++"):
        sys.exit("Building pycuda needs a C++ compiler, and a CUDA toolkit: set CUDA_HOME to its folder.")
    with tempfile.TemporaryDirectory(prefix="symop-pycuda-") as name:
        scratch = Path(name)
        # One copy is there to link against. The other stays, behind the driver in the loader's order, for
        # the many functions that pycuda imports and the tests' stand-in driver does not have.
        refusals, behind = scratch / "refusals.c", Path(sys.prefix, "lib", "libcuda_refusals.so")
        write_refusals(toolkit / "include/cuda.h", refusals)
        run("cc", "-shared", "-fPIC", refusals, "-Wl,-soname,libcuda.so.1", "-o", scratch / "libcuda.so")
        run("cc", "-shared", "-fPIC", refusals, "-o", behind)

        pip("download", "--no-deps", "--no-build-isolation", "--dest", scratch, f"pycuda=={RELEASE}")
        with tarfile.open(scratch / f"pycuda-{RELEASE}.tar.gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(scratch)
        source = scratch / f"pycuda-{RELEASE}"
        settings = {
            "CUDA_ROOT": str(toolkit),
            "CUDA_ENABLE_CURAND": False,
            "CUDADRV_LIB_DIR": [str(scratch)],
            "CXXFLAGS": ["-O0", "-g0", "-w"],
            "LDFLAGS": ["-Wl,--no-as-needed", str(behind)],
        }
        (source / "siteconf.py").write_text(
            "".join(f"{key} = {value!r}\n" for key, value in settings.items())
        )
        pip("install", "--no-build-isolation", source)


if __name__ == "__main__":
    main()
