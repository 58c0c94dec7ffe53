"""Loads the small programs in programs/, each of which describes itself, for the runtime's tests."""

import os
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from symop.runtime.operands import ArraySpec
from symop.runtime.program import NativeProgram
from symop.runtime.toolchain import find_toolchain

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[2]


class Refused(Exception):
    """What a failed check is explained as."""


def specs(text):
    """ "f8:1 i8:0" stands for a float64 vector and an int64 scalar."""
    return [ArraySpec(np.dtype(word.split(":")[0]).name, int(word.split(":")[1])) for word in text.split()]


def load(name, inputs, outputs, defines=None, **options):
    source = "".join(f"#define {macro} {value}\n" for macro, value in (defines or {}).items())
    defaults = {
        "toolchain": find_toolchain(),
        "cells": [],
        "written": [],
        "constants": [],
        "host_ops": [],
        "largest_product": 0,
        "explain": Refused,
        "form": "tuple",
    }
    return NativeProgram(
        source + (PROGRAMS / f"{name}.c").read_text(),
        inputs=specs(inputs),
        outputs=specs(outputs) if isinstance(outputs, str) else outputs,
        **defaults | options,
    )


def axpy(**options):
    return load("axpy", "f8:0 f8:1 f8:1", "f8:1 f8:0", **options)


def transfer(source, target, floor, work=0):
    return load(
        "transfer",
        "i8:0",
        "i8:1",
        {"WORK": work},
        cells=[source, target, floor],
        written=[True, True, False],
        constants=[np.array(2)],
        form="single",
    )


def chunks():
    """A function of (outer, inner, rounds, meet) that gives (runs, threads, faults, joined)."""
    program = load("chunks", "?:2 i8:0 i8:0", "i8:2 i8:1")

    def run(outer, inner, rounds=1, meet=0):
        runs, report = program.run([np.empty((outer, inner), bool), np.array(rounds), np.array(meet)])
        return runs, *report

    return run


def product_program(dtype, largest_product):
    gemm = f"gemm_f{8 * np.dtype(dtype).itemsize}"
    return load("product", "u1:1 u1:2", "?:0", {"GEMM": gemm}, largest_product=largest_product, form="single")


def product_arguments(a, b, c, d=None, alpha=1.0, beta=1.0):
    """The inputs of a product program for c = alpha * a @ b + beta * d, all with three axes."""

    def operand(array):
        return [0] * 4 if array is None else [array.ctypes.data, *(s // c.itemsize for s in array.strides)]

    lengths = (*c.shape, a.shape[2])
    fields = [*lengths, alpha, beta, *operand(a), *operand(b), *operand(d), *operand(c)[:3]]
    packed = np.frombuffer(struct.pack("4q2d15q64x", *fields), np.uint8).copy()
    return [packed, np.empty((np.prod(lengths), 0), np.uint8)]


def start_python(code, **environment):
    prelude = "import os, sys, threading\nimport numpy as np\nfrom tests.runtime.handwritten import *\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The output of a process that must succeed."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, **environment):
    return finish(start_python(code, **environment))
