"""`function`, and the callable that it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symop.compile.options import Options, checked_options
from symop.compile.pipeline import Variant, build_variant
from symop.compile.programs import Form, never
from symop.compile.signature import Signature
from symop.graph.cell import locked
from symop.graph.errors import CompileError
from symop.graph.function_graph import FunctionGraph
from symop.graph.nodes import Array
from symop.rewrite.assumptions import Assumptions, likeliest, stretched_lengths
from symop.rewrite.trace import Trace

_MOST_SHAPES_REMEMBERED = 256


class Function:
    """A compiled graph. Call it with a value for each input, by position or by name."""

    def __init__(
        self, signature: Signature, options: Options, form: Form, keys: Sequence[Any] | None
    ) -> None:
        self.name = options.name
        self._signature, self._options, self._form, self._keys = signature, options, form, keys
        self._cells = [x.cell for x in signature.shared]
        assumptions = likeliest(signature.requirements)
        self._main = self._latest = build_variant(signature, assumptions, options, form)
        self._variants: dict[Any, Variant] = {assumptions.ones: self._main}
        self._by_shapes: dict[Any, Variant] = {}
        self._fast: Callable[..., Any] = never
        self._prefer(self._main)

    @property
    def target(self) -> str:
        """Where the function runs."""
        return self._options.target

    @property
    def inputs(self) -> list[Any]:
        """The variables that the arguments are values of."""
        return list(self._signature.inputs)

    @property
    def shared(self) -> list[Any]:
        """The shared variables that the function reads or updates."""
        return list(self._signature.shared)

    @property
    def graph(self) -> FunctionGraph:
        """The graph after every rewrite."""
        return self._main.trace.graph

    @property
    def trace(self) -> Trace:
        """The rewrites that made `graph`."""
        return self._main.trace

    @property
    def source(self) -> str:
        """The generated C, or for the "numpy" target the listing that is interpreted."""
        return self._main.program.source

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not keywords:
            results = self._fast(*arguments)
            if results is not NotImplemented:
                return results
        results = self._run(self._signature.bind(arguments, keywords))
        return results if self._keys is None else dict(zip(self._keys, results, strict=True))

    def _prefer(self, variant: Variant) -> None:
        """Makes `variant` the first to be tried, since the next call is likely to be like the last."""
        self._latest, fast, keys = variant, variant.program.fast, self._keys

        def as_dict(*arguments: Any) -> Any:
            results = fast(*arguments)
            return results if results is NotImplemented else dict(zip(keys or (), results, strict=True))

        self._fast = fast if keys is None else as_dict

    def _run(self, arrays: Sequence[Array]) -> Any:
        if (results := self._latest.program.run(arrays)) is not NotImplemented:
            return results
        with locked(self._cells):
            shapes = tuple(array.shape for array in (*arrays, *(cell.array for cell in self._cells)))
            if (variant := self._by_shapes.get(shapes)) is not None:
                self._prefer(variant)
                return variant.program.run(arrays)
            requirements, lengths = self._signature.requirements, self._signature.lengths(shapes)
            ones = stretched_lengths(requirements, lengths)
            # A program for these very shapes is the last resort, where the lengths defeat the algebra.
            for key, pinned in ((ones, None), (shapes, lengths)):
                if key not in self._variants:
                    assumptions = Assumptions(requirements, ones, pinned)
                    self._variants[key] = build_variant(
                        self._signature, assumptions, self._options, self._form
                    )
                variant = self._variants[key]
                if (results := variant.program.run(arrays)) is not NotImplemented:
                    if len(self._by_shapes) >= _MOST_SHAPES_REMEMBERED:
                        self._by_shapes.clear()
                    self._by_shapes[shapes] = variant
                    self._prefer(variant)
                    return results
        raise CompileError(f"no program could be built for the shapes {shapes}")

    def __repr__(self) -> str:
        labels = map(self._signature.label, range(len(self._signature.inputs)))
        return f"<symop {self.name}({', '.join(labels)}) on {self.target}>"


def function(
    inputs: Sequence[Any],
    outputs: Any = None,
    *,
    updates: Any = None,
    givens: Any = None,
    target: str = "c",
    optimize: bool = True,
    include: Any = (),
    exclude: Any = (),
    name: str | None = None,
) -> Function:
    """Compiles the graph from `inputs` to `outputs`: a variable, or a list, tuple or dict of them.

    `updates` gives shared variables new values at each call; all of them read the old values, and a call
    applies all or none. `givens` replaces variables before compiling. `include` adds rules, `exclude` names
    rules or stages to leave out, and `optimize=False` leaves out all the built-in ones.
    """
    options = checked_options(target, optimize, include, exclude, name)
    keys = list(outputs) if isinstance(outputs, Mapping) else None
    listed = list(outputs.values()) if isinstance(outputs, Mapping) else [] if outputs is None else outputs
    form: Form = "tuple" if isinstance(listed, tuple) else "list" if isinstance(listed, list) else "single"
    signature = Signature(inputs, [listed] if form == "single" else listed, updates, givens)
    return Function(signature, options, form, keys)
