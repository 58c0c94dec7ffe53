"""Shows objects: a name as one line of text, and a graph as a drawing in a notebook."""

from __future__ import annotations


def printable(text: str) -> str:
    """`text`, escaped if a terminal would obey part of it or could not encode it."""
    return text if text.isprintable() else repr(text)


class Displayed:
    """Something that draws itself when it is the value of a notebook's cell."""

    def _repr_html_(self) -> str:
        from symop.inspect.notebook import to_html

        return to_html(self)
