"""Any of the headers may meet in one program, so no two of them define the same macro."""

import re
from collections import defaultdict

from symop.loops import c_files


def test_unrelated_headers_define_different_macros():
    families = defaultdict(set)
    for file in c_files.files().values():
        if file.name.endswith(".h"):
            # scalar.h and the vector headers pass parameters to their parts as macros.
            family = "maths" if file.name.startswith(("scalar", "vector")) else file.name
            for macro in re.findall(r"^\s*#\s*define (SO_\w+)", file.read_text(), re.MULTILINE):
                families[macro].add(family)
    assert "SO_HUGE" in families
    assert {macro: found for macro, found in families.items() if len(found) > 1} == {}
