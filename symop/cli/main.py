"""The command line: its arguments, and the commands that are too short for a module of their own."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path

import symop
from symop.cli.doctor import cache_summary, diagnosis
from symop.cli.scripts import inspect_script
from symop.inspect.catalogue import catalogue
from symop.rewrite.rules import BUILT_IN
from symop.runtime import cache


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="symop", description="A symbolic tensor compiler.")
    parser.add_argument("--version", action="version", version=f"symop {symop.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    inspect = commands.add_parser("inspect", help="run a script, and show each function that it compiled")
    inspect.add_argument(
        "--report", metavar="DIR", type=Path, help="write an HTML report of each function to DIR"
    )
    inspect.add_argument("script", help="a Python file")
    inspect.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="what follows the script is passed to it"
    )
    commands.add_parser("doctor", help="show the compiler, SIMD, threads, BLAS, CUDA and cache found")
    caching = commands.add_parser("cache", help="show or clear the cache of compiled programs")
    caching.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    commands.add_parser("rules", help="list the built-in rewrite rules, in Markdown")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.command == "inspect":
        if not os.path.isfile(given.script):
            parser.error(f"there is no file {given.script}")
        if given.report is not None:
            try:
                given.report.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                parser.error(f"cannot make the folder {given.report}: {error.strerror}")
        return inspect_script(given.script, given.arguments, given.report)
    if given.command == "cache" and given.action == "clear":
        return _clear_cache()
    if given.command == "rules":
        print(rules_page(), end="")
    else:
        print(diagnosis() if given.command == "doctor" else cache_summary())
    return 0


def _clear_cache() -> int:
    removed = failed = 0
    for path in cache.entries():
        try:
            path.unlink(missing_ok=True)
            removed += 1
        except OSError as error:
            print(f"cannot remove {path}: {error.strerror}", file=sys.stderr)
            failed += 1
    print(f"removed {removed} of symop's libraries from {cache.cache_folder()}")
    return int(bool(failed))


def rules_page() -> str:
    """The catalogue of every built-in rule, those of packages that load on demand included."""
    for module in pkgutil.iter_modules(symop.__path__, "symop."):
        if module.ispkg:
            try:
                importlib.import_module(module.name)
            except ModuleNotFoundError as error:  # The package may need an optional dependency.
                if (error.name or "symop").partition(".")[0] == "symop":
                    raise
    return catalogue(BUILT_IN.values())
