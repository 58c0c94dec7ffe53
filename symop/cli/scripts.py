"""`symop inspect`: runs a script, and then shows or reports the functions that it compiled."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from symop.codegen.c.text import identifier
from symop.functions.recording import recording
from symop.inspect.printing import to_text


def _run(script: str, arguments: Sequence[str]) -> int:
    """Runs a script as Python would, and returns its exit status."""
    script = os.path.abspath(script)
    argv, path = sys.argv, sys.path[:]
    sys.argv, sys.path[:] = [script, *arguments], [os.path.dirname(script), *path]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        sys.argv, sys.path[:] = argv, path
    return 0


def inspect_script(script: str, arguments: Sequence[str], reports: Path | None) -> int:
    """Returns the script's exit status. What it compiled is shown even if it then failed."""
    reports = reports and reports.absolute()  # The script may change the working directory.
    with recording() as compiled:
        status = _run(script, arguments)
    if not compiled:
        print(f"{script} compiled no function")
    for number, (function, origin) in enumerate(compiled, 1):
        title = f"function {number} of {len(compiled)}: {function!r}, compiled at {origin}"
        if reports is None:
            print(
                f"\n== {title}", function.trace.summary(), to_text(function), function.explain(), sep="\n\n"
            )
            continue
        path = reports / f"{number}-{identifier(function.name) or 'function'}.html"
        try:
            function.report(path)
            print(f"{title}: {path}")
        except OSError as error:
            print(f"cannot write {path}: {error.strerror}", file=sys.stderr)
            status = status or 1
    return status
