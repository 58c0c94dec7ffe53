"""Processes to check programs in, so that a run survives a crash or a hang."""

import contextlib
import faulthandler
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from symop.codegen.verify import program
from tests.fuzz.campaign import Failure

_MOST_SECONDS = 900
_for_life = contextlib.ExitStack()


def _prepare(target):
    faulthandler.enable()
    program.always = True
    if target == "cuda":
        from tests.cuda.emulator import emulated

        _for_life.enter_context(emulated())


def _timed(function, *arguments):
    faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker(threading.local):
    """Each thread's own process, which is replaced if a program ends it."""

    def __init__(self, target, everyone):
        self.target, self.everyone, self.pool = target, everyone, None

    def __call__(self, function, *arguments):
        if self.pool is None:
            spawn = multiprocessing.get_context("spawn")
            self.pool = self.everyone.enter_context(ProcessPoolExecutor(1, spawn, _prepare, [self.target]))
        try:
            return self.pool.submit(_timed, function, *arguments).result()
        except BrokenProcessPool:
            self.pool = None
            return Failure("crash", "the process crashed or hung")
