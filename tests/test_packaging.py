"""The sdist, and the wheel built from it, are complete and work without the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

USER_PROGRAM = """
import numpy as np
import symop as so
import symop.c_code
import symop.tensor as st

x = st.matrix("x")
f = so.function([x], st.tanh(x) @ x)
value = np.random.default_rng(0).normal(size=(70, 70))
assert f.target == "c"
np.testing.assert_allclose(f(value), np.tanh(value) @ value, atol=1e-10)
print(so.__file__, symop.c_code.__file__, sep="\\n")
"""


def files_in(folder):
    paths = (path.relative_to(ROOT / folder) for path in (ROOT / folder).rglob("*") if path.is_file())
    return {p.as_posix() for p in paths if not any(part.startswith((".", "__pycache__")) for part in p.parts)}


def python(program, cwd, **environment):
    command = [sys.executable, "-c", program]
    run = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def build(kind, source):
    python(f"from setuptools import build_meta; build_meta.build_{kind}('dist')", source)
    (archive,) = (source / "dist").iterdir()
    return archive


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    # In a copy, since an old egg-info in the checkout would supply files that setup.cfg leaves out.
    source = tmp_path_factory.mktemp("source")
    for name in ("symop", "c_code"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    unpacked = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build("sdist", source)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(unpacked)
    (folder,) = unpacked.iterdir()
    return folder


@pytest.fixture(scope="module")
def wheel(sdist):
    with zipfile.ZipFile(build("wheel", sdist)) as archive:
        yield archive


@pytest.mark.parametrize("folder", ["symop", "c_code"])
def test_the_sdist_holds_every_file(sdist, folder):
    assert [name for name in files_in(folder) if not (sdist / folder / name).is_file()] == []


def test_the_wheel_holds_every_file_and_nothing_else(wheel):
    expected = {f"symop/{name}" for name in files_in("symop")}
    expected |= {f"symop/c_code/{name}" for name in files_in("c_code")}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_compiles_a_function_outside_the_checkout(wheel, tmp_path):
    site = tmp_path / "site"
    wheel.extractall(site)
    printed = python(USER_PROGRAM, tmp_path, PYTHONPATH=str(site), SYMOP_CACHE_DIR=str(tmp_path / "cache"))
    assert printed.splitlines() == [
        str(site / "symop" / name) for name in ("__init__.py", "c_code/__init__.py")
    ]
