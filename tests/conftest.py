"""Adds --gpu, verifies every program, and gives the run its own cache unless SYMOP_CACHE_DIR names one."""

import os
import shutil
import signal
import tempfile

from symop.codegen.verify import program


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests on a real GPU, not the emulator")


def pytest_configure(config):
    program.always = True
    # A shell starts a background job with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not os.environ.get("SYMOP_CACHE_DIR"):
        folder = os.environ["SYMOP_CACHE_DIR"] = tempfile.mkdtemp(prefix="symop-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
