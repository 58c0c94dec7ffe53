"""What the tests of the graph, the rules, the gradients and `function` have in common."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import symop as so
import symop.tensor as st
from symop.compile.native import CompiledProgram

TARGETS = ["numpy", "c"]
#: Bytes that make a huge index or float, and bytes that make -1 or NaN.
POISONS = (0x5A, 0xFF)


@dataclass(frozen=True)
class Double(so.Op):
    """An op that only Python can run."""

    def make_node(self, x):
        x = st.as_tensor(x)
        return so.Apply(self, [x], [x.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]

    def grad(self, inputs, grads):
        return [2 * grads[0]]

    def perform(self, node, inputs):
        return [2 * inputs[0]]


def formula(variable):
    """A variable as nested calls, such as `add(x, exp(y))`."""
    if variable.owner is None:
        return variable.name or str(variable.data.tolist())
    operands = ", ".join(map(formula, variable.owner.inputs))
    return f"{variable.owner.op}({operands})" if operands else str(variable.owner.op)


def poison_workspaces(function, byte):
    """Fills the memory that a function keeps between calls. Fresh, it is zeros, which hide stray reads."""
    for variant in function._variants.values():
        if isinstance(variant.program, CompiledProgram):
            for workspace in variant.program._native._workspaces:
                workspace.fill(byte)


def start_python(code, **environment):
    prelude = "import os\nimport numpy as np\nimport symop as so\nimport symop.tensor as st\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What a process prints. It has to succeed."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, **environment):
    return finish(start_python(code, **environment))
