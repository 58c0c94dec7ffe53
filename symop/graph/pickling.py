"""Lets `pickle` and `copy.deepcopy` go through a deep graph, which they would do by recursion.

A node's state starts with those of its ancestors that have not been met yet, earliest first. By the time
that any of them is reached, so have its inputs been.
"""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakSet


class _Pass(threading.local):
    """The nodes that this thread's pickler has met. If that is out of date, it only recurses after all."""

    def __init__(self) -> None:
        self.met: WeakSet[Any] = WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickler remembers what it has reduced, so this happens once for each.
        self.met = WeakSet()
        return list, ()


_PASS = _Pass()


class _Ancestors:
    """Stands for a list of nodes, which is only worked out once `_PASS` has been reduced."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def __reduce__(self) -> tuple[Any, ...]:
        order, stack, met = [], [(self._node, iter(self._node.inputs))], _PASS.met
        met.add(self._node)
        while stack:
            owners = (x.owner for x in stack[-1][1] if x.owner is not None)
            if (owner := next((node for node in owners if node not in met), None)) is None:
                order.append(stack.pop()[0])
            else:
                met.add(owner)
                stack.append((owner, iter(owner.inputs)))
        return list, (order[:-1],)


def ancestors_first(node: Any) -> tuple[Any, ...]:
    """What goes before a node's own state."""
    return _PASS, _Ancestors(node)
