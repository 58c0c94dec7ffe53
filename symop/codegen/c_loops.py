"""Prints the statements of the loop IR as C, with vector loops written out in vector types."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from symop.codegen.c_text import Code, Names, c_length, c_literal, c_type, identifier
from symop.graph.lengths import Length, Symbol, bounds
from symop.loops.expressions import (
    ADD,
    CAST,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    WHERE,
    Buffer,
    Expr,
    Function,
    Within,
    coefficient,
    guards,
    itemsize,
    unguarded,
)
from symop.loops.statements import (
    Assign,
    Carry,
    Declare,
    Local,
    Loop,
    Parallel,
    StartCarry,
    Statement,
    Steps,
    Store,
)

# A function that costs more than this is in vector_math.h.
_DEAREST_BASIC_FUNCTION = 10


@dataclass
class Headers:
    """The lane counts for which vector types, and vector maths, are needed."""

    vectors: set[int] = field(default_factory=set)
    maths: set[int] = field(default_factory=set)


class _Value(NamedTuple):
    """C text. `mask` is the bytes per lane of a vector of bools."""

    text: str
    varying: bool = False
    mask: int = 0


class _Copy(NamedTuple):
    """One vector of a vector loop's turn: its number, its first index, and its live lanes if not all are."""

    number: int
    start: str
    count: str | None


class LoopPrinter:
    """Prints the body of one C function, and notes which buffers and lengths it takes from outside."""

    def __init__(
        self,
        names: Names,
        headers: Headers,
        pointer: Callable[[Buffer], Buffer],
        parallel: Callable[[LoopPrinter, Parallel], None],
    ) -> None:
        self.code = Code(1)
        self.names, self._headers, self._memory, self._parallel = names, headers, pointer, parallel
        #: The buffers used, and whether each is written.
        self.buffers: dict[Buffer, bool] = {}
        self.symbols: dict[Symbol, None] = {}
        self.bound: dict[Symbol, str] = {}
        self._own = Names()
        self._values: ChainMap[tuple[Expr, int | None], _Value] = ChainMap()
        self._locals: dict[Local, list[str]] = {}
        self._counters: dict[Carry, str] = {}
        self._varying: set[Local] = set()
        self._loop: Loop | None = None
        self._copies: Sequence[_Copy] = ()
        self._in_range: Sequence[Within] = ()

    # Names and indices

    def pointer(self, buffer: Buffer, written: bool = False) -> str:
        """The name of a buffer's memory."""
        buffer = self._memory(buffer)
        self.buffers[buffer] = written or self.buffers.get(buffer, False)
        return self.names.of(buffer, buffer.name)

    def length(self, length: Length, lane: str | None = None) -> str:
        """A length as C. Inside a vector loop, `lane` is the text of that loop's index."""

        def symbol(s: Symbol) -> str:
            if lane is not None and self._loop and s is self._loop.axis:
                return lane
            if s not in self.bound:
                self.symbols[s] = None
            return self.bound.get(s) or self.names.of(s, s.hint)

        def element(expr: Expr) -> str:
            if self._loop and self._loop.axis in expr.symbols:
                return f"{self.pointer(expr.subject)}[{self.length(expr.subject.offset(expr.point), lane)}]"
            return self._value(expr, None).text

        return c_length(unguarded(length), symbol, element)

    def _guarded(self, text: str, otherwise: str, lengths: Sequence[Length], copy: _Copy | None) -> str:
        """`text`, or `otherwise` if an index is out of range. In one vector, all lanes are or none is."""
        tests = [
            f"so_inside({self.length(guard, copy and copy.start)}, {self.length(guard.arguments[1])})"
            for guard in guards(*lengths)
            if guard not in self._in_range
        ]
        return f"({' && '.join(tests)} ? {text} : {otherwise})" if tests else text

    @contextmanager
    def _block(self, head: str = "") -> Iterator[None]:
        self._values = self._values.new_child()
        with self.code.block(head):
            yield
        self._values = self._values.parents

    def _vector(self, dtype: str, mask: int = 0) -> str:
        assert self._loop is not None
        element = f"i{8 * (mask or self._loop.widest)}" if dtype == "bool" else c_type(dtype)
        return f"{element}x{self._loop.lanes}"

    # Expressions

    def _value(self, expr: Expr, copy: _Copy | None) -> _Value:
        if expr.kind == "literal":
            return _Value(c_literal(expr))
        if expr.kind == "inside":
            return _Value(self._guarded("1", "0", [expr.subject], copy))
        number = copy.number if copy else None
        if found := self._values.get((expr, None)) or self._values.get((expr, number)):
            return found
        if expr.kind == "local":
            if not expr.subject.spread:
                varying = expr.subject in self._varying
                name = self._locals[expr.subject][number if varying and number else 0]
                return _Value(name, varying, self._loop.widest if self._loop and varying else 0)
            value = _Value(self._folded(expr.subject))
        elif expr.kind == "call":
            value = self._call(expr, [self._value(x, copy) for x in expr.operands])
        elif copy and self._loop and self._loop.axis in expr.symbols:
            value = (
                self._vector_load(expr, copy)
                if expr.kind == "load"
                else self._vector_index(expr.subject, copy)
            )
        elif expr.kind == "load":
            text = f"{self.pointer(expr.subject)}[{self.length(expr.subject.offset(expr.point))}]"
            text = self._guarded(text, "0", expr.point, copy)
            value = _Value(f"{text} != 0" if expr.dtype == "bool" else text)
        else:
            value = _Value(self.length(expr.subject))
        name = self._own.fresh("t")
        declared = self._vector(expr.dtype, value.mask) if value.varying else c_type(expr.dtype)
        self.code.line(f"const {declared} {name} = {value.text};")
        # A test of a guard is a scalar, but is another one in each vector.
        alike = not value.varying and not (self._loop and self._loop.axis in expr.symbols)
        result = self._values[expr, None if alike else number] = value._replace(text=name)
        return result

    def _as_vector(self, value: _Value, dtype: str, mask: int = 0) -> str:
        """A value as a vector; a bool one as a mask of `mask` bytes, by default the loop's widest."""
        wanted = self._vector(dtype, mask)
        if not value.varying:
            return f"so_splat_{wanted}({'-' * (dtype == 'bool')}{value.text})"
        found = self._vector(dtype, value.mask)
        return value.text if found == wanted else f"SO_CONVERT({value.text}, {found}, {wanted})"

    def _call(self, expr: Expr, values: Sequence[_Value]) -> _Value:
        function, dtype = expr.subject, expr.operands[-1].dtype
        if not any(value.varying for value in values):
            texts = [value.text for value in values]
            if function is CAST:
                return _Value(
                    f"{texts[0]} != 0" if expr.dtype == "bool" else f"({c_type(expr.dtype)}){texts[0]}"
                )
            return _Value(function.code.format(*texts, T=c_type(dtype)))
        assert self._loop is not None
        if function is WHERE and not values[0].varying:
            chosen, other = (self._as_vector(value, dtype) for value in values[1:])
            return _Value(f"{values[0].text} ? {chosen} : {other}", True, self._loop.widest * (dtype == "bool"))
        if function is CAST:
            return self._vector_cast(values[0], dtype, expr.dtype)
        mask = (
            next((v.mask for v in values if v.mask), self._loop.widest)
            if dtype == "bool"
            else itemsize(dtype)
        )
        texts = [self._as_vector(v, x.dtype, mask) for v, x in zip(values, expr.operands, strict=True)]
        if function.cost > _DEAREST_BASIC_FUNCTION:
            self._headers.maths.add(self._loop.lanes)
        code = "so_select_{T}({0}, {1}, {2})" if function is WHERE else function.code
        text = code.format(*texts, T=self._vector(dtype, mask))
        if expr.dtype != "bool":
            return _Value(text, True)
        return _Value(text if dtype == "bool" else f"({self._vector('bool', mask)})({text})", True, mask)

    def _vector_cast(self, value: _Value, source: str, target: str) -> _Value:
        if target == "bool":
            mask = itemsize(source)
            return _Value(f"({self._vector('bool', mask)})({value.text} != 0)", True, mask)
        kind = self._vector(target)
        if source == "bool":
            chosen = self._as_vector(value, "bool", itemsize(target))
            return _Value(f"so_select_{kind}({chosen}, so_splat_{kind}(1), so_splat_{kind}(0))", True)
        return _Value(f"SO_CONVERT({value.text}, {self._vector(source)}, {kind})", True)

    def _each_lane(self, kind: str, copy: _Copy, element: Callable[[str], str]) -> str:
        """A vector put together lane by lane. Dead lanes repeat the last live one, which is safe to read."""
        assert self._loop is not None
        lane = f"so_least(lane, {copy.count} - 1)" if copy.count else "lane"
        return f"SO_EACH_{self._loop.lanes}({kind}, lane, {element(f'({copy.start} + {lane})')})"

    def _vector_index(self, index: Length, copy: _Copy) -> _Value:
        assert self._loop is not None
        kind, step = self._vector("int64"), coefficient(index, self._loop.axis)
        if step is None:
            return _Value(self._each_lane(kind, copy, lambda lane: self.length(index, lane)), True)
        steps = f"so_iota_{kind}()" + ("" if step == 1 else f" * (i64)({self.length(step)})")
        return _Value(f"{steps} + (i64)({self.length(index, copy.start)})", True)

    def _vector_load(self, expr: Expr, copy: _Copy) -> _Value:
        assert self._loop is not None
        text = self._read_lanes(expr.subject, expr.subject.offset(expr.point), copy)
        zeros = f"({self._vector('uint8' if expr.dtype == 'bool' else expr.dtype)}){{0}}"
        text = self._guarded(text, zeros, expr.point, copy)
        if expr.dtype != "bool":
            return _Value(text, True)
        mask = self._vector("bool")
        text = text if self._loop.widest == 1 else f"SO_CONVERT({text}, {self._vector('uint8')}, {mask})"
        return _Value(f"({mask})({text} != 0)", True, self._loop.widest)

    def _read_lanes(self, buffer: Buffer, offset: Length, copy: _Copy) -> str:
        assert self._loop is not None
        kind, pointer = (
            self._vector("uint8" if buffer.dtype == "bool" else buffer.dtype),
            self.pointer(buffer),
        )
        if coefficient(offset, self._loop.axis) != 1:
            return self._each_lane(kind, copy, lambda lane: f"{pointer}[{self.length(offset, lane)}]")
        address = f"&{pointer}[{self.length(offset, copy.start)}]"
        return f"so_load_n_{kind}({address}, {copy.count})" if copy.count else f"so_load_{kind}({address})"

    def _folded(self, local: Local) -> str:
        assert local.spread is not None and local.combine is not None
        kind, parts = f"{c_type(local.dtype)}x{local.spread.lanes}", self._locals[local]
        while len(parts) > 1:
            pairs = [
                local.combine.code.format(a, b, T=kind) for a, b in zip(parts[::2], parts[1::2], strict=False)
            ]
            parts = [f"({pair})" for pair in pairs] + parts[2 * len(pairs) :]
        return f"so_reduce_{local.combine.name}_{kind}({parts[0]})"

    def _combination(self, combine: Function, total: str, expr: Expr, copy: _Copy | None) -> str:
        """`total` with `expr` combined into it: vectors if there is a `copy`, else scalars."""

        def operand(x: Expr) -> str:
            value = self._value(x, copy)
            return self._as_vector(value, x.dtype) if copy else value.text

        kind = self._vector(expr.dtype) if copy else c_type(expr.dtype)
        if combine is ADD and expr.subject is MULTIPLY and expr.dtype[0] == "f":
            return f"so_fma_{kind}({', '.join(map(operand, expr.operands))}, {total})"
        # The running extreme goes second, which keeps the test for NaN off its critical path.
        operands = (operand(expr), total) if combine in (MAXIMUM, MINIMUM) else (total, operand(expr))
        return combine.code.format(*operands, T=kind)

    # Statements

    def statements(self, statements: Sequence[Statement]) -> None:
        """Prints statements in order."""
        for statement in statements:
            match statement:
                case Loop() if statement.lanes > 1:
                    self._vector_loop(statement)
                case Loop(axis, body):
                    index = self.bound[axis] = self._own.fresh(axis.hint)
                    with self._block(
                        f"for (i64 {index} = 0; {index} < {self.length(axis.extent)}; {index}++)"
                    ):
                        self.statements(body)
                case Steps():
                    self._steps(statement)
                case Declare(local, value):
                    self._declare(local, value)
                case Assign():
                    self._assign(statement)
                case Store():
                    self._store(statement)
                case StartCarry(carry):
                    self._counters[carry] = self._own.fresh("turns")
                    self.code.line(f"u32 {self._counters[carry]} = 0;")
                case Carry():
                    self._carry(statement)
                case Parallel():
                    self._parallel(self, statement)

    def _steps(self, steps: Steps) -> None:
        index = self.bound[steps.index] = self._own.fresh(steps.index.hint)
        stop, step = self.length(steps.stop), self.length(steps.step)
        with self._block(
            f"for (i64 {index} = {self.length(steps.start)}; {index} < {stop}; {index} += {step})"
        ):
            if steps.count is not None:
                count = self.bound[steps.count] = self._own.fresh(steps.count.hint)
                self.code.line(f"const i64 {count} = so_least({step}, {stop} - {index});")
            self.statements(steps.body)

    def _vector_loop(self, loop: Loop) -> None:
        self._headers.vectors.add(loop.lanes)
        lanes, extent, stop = loop.lanes, loop.axis.extent, self.length(loop.axis.extent)
        step, index = lanes * loop.copies, self._own.fresh(loop.axis.hint)
        whole = [_Copy(k, f"({index} + {k * lanes})" if k else index, None) for k in range(loop.copies)]

        def turn(head: str, copies: Sequence[_Copy]) -> None:
            self._loop, self._copies = loop, copies
            with self._block(head):
                self.statements(loop.body)
            self._loop, self._copies = None, ()

        if loop.guards:
            self._guarded_loop(loop, index, turn, whole)
            return
        if isinstance(extent, int):
            done = extent // step * step if extent >= 2 * step or extent % step else 0
            if done:
                turn(f"for (i64 {index} = 0; {index} < {done}; {index} += {step})", whole)
            starts = enumerate(range(done, extent, lanes))
            if rest := [_Copy(k, str(s), str(extent - s) if extent - s < lanes else None) for k, s in starts]:
                turn("", rest)
            return
        self.code.line(f"i64 {index} = 0;")
        if bounds(extent)[1] > step:
            turn(f"for (; {index} + {step} <= {stop}; {index} += {step})", whole)
        turn(f"for (; {index} < {stop}; {index} += {lanes})", [_Copy(0, index, f"({stop} - {index})")])

    def _guarded_loop(
        self, loop: Loop, index: str, turn: Callable[[str, Sequence[_Copy]], None], whole: Sequence[_Copy]
    ) -> None:
        """Whole vectors where every guard holds; elsewhere, pieces that end wherever a guard changes."""
        stop, step, live = self.length(loop.axis.extent), loop.lanes * loop.copies, self._own.fresh("live")
        tests, edges, end = [f"{index} % {loop.lanes} == 0"], [], stop
        for guard in loop.guards:
            count = guard.arguments[1]
            if loop.axis in guard.symbols:
                low = loop.axis - unguarded(guard)
                edges += [self.length(low), self.length(low + count)]
                tests.append(f"{index} >= {edges[-2]}")
                end = f"so_least({end}, {edges[-1]})" if edges[-1] not in edges[:-1] else end
            else:
                tests.append(f"so_inside({self.length(guard)}, {self.length(count)})")
        with self._block(f"for (i64 {index} = 0, {live}; {index} < {stop}; {index} += {live})"):
            with self._block(f"if ({' && '.join(dict.fromkeys(tests))})"):
                self._in_range = loop.guards
                turn(f"for (; {index} + {step} <= {end}; {index} += {step})", whole)
                self._in_range = ()
                self.code.line(f"if ({index} >= {stop}) break;")
            self.code.line(f"{live} = so_least({loop.lanes} - {index} % {loop.lanes}, {stop} - {index});")
            for edge in dict.fromkeys(edges):
                self.code.line(f"if ({edge} > {index}) {live} = so_least({live}, {edge} - {index});")
            turn("", [_Copy(0, index, live)])

    def _declare(self, local: Local, initial: Expr) -> None:
        loop = self._loop or local.spread
        count = len(self._copies) if self._loop else loop.copies if loop else 1
        names = self._locals[local] = [
            self._own.fresh(identifier(local.name) or "held", "_v") for _ in range(count)
        ]
        kind, text = c_type(local.dtype), c_literal(initial)
        if loop:
            kind = self._vector(local.dtype) if self._loop else f"{kind}x{loop.lanes}"
            text = f"so_splat_{kind}({text})"
            self._varying.add(local)
        self.code.line(f"{kind} {', '.join(f'{name} = {text}' for name in names)};")

    def _assign(self, assign: Assign) -> None:
        local, value = assign.local, assign.value
        for copy in self._copies or [None]:
            name = self._locals[local][copy.number if copy else 0]
            if assign.combine:
                text = self._combination(assign.combine, name, value, copy)
            else:
                found = self._value(value, copy)
                text = self._as_vector(found, value.dtype) if copy else found.text
            if copy and copy.count and local.spread:
                text = f"so_keep_n_{self._vector(local.dtype)}({text}, {name}, {copy.count})"
            self.code.line(f"{name} = {text};")

    def _store(self, store: Store) -> None:
        buffer, combine = store.buffer, store.combine
        pointer, offset = self.pointer(buffer, written=True), buffer.offset(store.point)
        if self._loop is None:
            place = f"{pointer}[{self.length(offset)}]"
            value = (
                self._combination(combine, place, store.value, None)
                if combine
                else self._value(store.value, None).text
            )
            self.code.line(f"{place} = {value};")
            return
        contiguous = coefficient(offset, self._loop.axis) == 1 and not (combine and buffer.dtype == "bool")
        kind = self._vector("uint8" if buffer.dtype == "bool" else buffer.dtype)
        for copy in self._copies:
            if combine and contiguous:
                text = self._combination(combine, self._read_lanes(buffer, offset, copy), store.value, copy)
            else:
                text = self._as_vector(self._value(store.value, copy), buffer.dtype, 1)
                text = f"({kind})({text} & 1)" if buffer.dtype == "bool" else text
            if contiguous:
                address = f"&{pointer}[{self.length(offset, copy.start)}]"
                count = (
                    f"n_{kind}({address}, {text}, {copy.count})"
                    if copy.count
                    else f"{kind}({address}, {text})"
                )
                self.code.line(f"so_store_{count};")
                continue
            # One lane after another, so that places which repeat are handled in order.
            name, place = self._own.fresh("t"), f"{pointer}[{self.length(offset, f'({copy.start} + lane)')}]"
            value = (
                combine.code.format(place, f"{name}[lane]", T=c_type(buffer.dtype))
                if combine
                else f"{name}[lane]"
            )
            lanes = f"so_least({copy.count}, {self._loop.lanes})" if copy.count else self._loop.lanes
            self.code.line(
                f"const {kind} {name} = {text};",
                f"for (int lane = 0; lane < {lanes}; lane++) {place} = {value};",
            )

    def _carry(self, carry: Carry) -> None:
        counter = self._counters[carry]
        with self._block(f"if (++{counter} % {carry.period} == 0)"):
            for part, total in carry.pairs:
                loop = self._loop or part.spread
                kind = f"f32x{loop.lanes}" if loop else "f32"
                for small, large in zip(self._locals[part], self._locals[total], strict=True):
                    self.code.line(f"SO_CARRY{'_LANES' * bool(loop)}({kind}, {small}, {large});")
