"""Lets a notebook draw an object."""

from __future__ import annotations


class Displayed:
    """Something that draws itself when it is the value of a notebook's cell."""

    def _repr_html_(self) -> str:
        from symop.inspect.notebook import to_html

        return to_html(self)
