"""Puts a template, its styles, its scripts and the data together as one HTML document."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

_COMMON_SCRIPTS = ("dom.js", "model.js", "neighbourhood.js", "layout.js", "canvas.js")


def _asset(name: str) -> str:
    return (files("symop.inspect.report") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page(name: str, data: Mapping[str, Any], scripts: Sequence[str] = ()) -> str:
    """The page made of the assets called `name`, with further `scripts` before its own.

    The user's text goes in as JSON alone, and the page's policy lets it load nothing and run only our script.
    """
    # The last comments point to files that the page does not have.
    dagre = re.sub(r"^(/\*! For license|//# sourceMappingURL).*$", "", _asset("dagre.min.js"), flags=re.M)
    ours = map(_asset, (*_COMMON_SCRIPTS, *scripts, f"{name}.js"))
    script = "\n".join([f"/* {_asset('dagre.LICENSE.txt')}*/", dagre, *ours])
    style = _asset("canvas.css") + _asset(f"{name}.css")
    return Template(_asset(f"{name}.html")).substitute(
        policy=f"default-src 'none'; img-src data:; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
        # With no "<" in it, nothing in the data can end the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
