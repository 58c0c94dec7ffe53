"""Any of the headers may meet in one program, so no two of them define the same macro."""

import importlib.resources
import re
from collections import defaultdict


def test_unrelated_headers_define_different_macros():
    families = defaultdict(set)
    for file in importlib.resources.files("symop.c_code").iterdir():
        if file.name.endswith(".h"):
            # scalar.h and the vector headers pass parameters to their parts as macros.
            family = "maths" if file.name.startswith(("scalar", "vector")) else file.name
            for macro in re.findall(r"^\s*#\s*define (SO_\w+)", file.read_text(), re.MULTILINE):
                families[macro].add(family)
    assert "SO_HUGE" in families
    assert {macro: found for macro, found in families.items() if len(found) > 1} == {}
