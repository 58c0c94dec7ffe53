"""A graph keeps track of who reads what as it is edited."""

import pytest

import symop as so
import symop.tensor as st
from symop.graph.listing import listing
from symop.graph.traversal import leaves, rebuild, toposort
from tests.helpers import formula


def assert_consistent(graph):
    assert graph.nodes == set(graph.toposort())
    reads = {(node, i) for node in (*graph.nodes, graph.sink) for i in range(len(node.inputs))}
    assert {client for x in graph.variables for client in x.clients} == reads
    assert all(node.inputs[i] is x for x in graph.variables for node, i in x.clients)


def test_replacing_adds_and_prunes():
    x = st.scalar("x")
    inner = st.exp(st.sin(x))
    graph = so.FunctionGraph([x], [inner + 1, inner])
    added, removed, changes = graph.replace([(inner, st.cos(x))])
    assert [formula(y) for y in graph.outputs] == ["add(cos(x), 1.0)", "cos(x)"]
    assert ([n.op for n in added], [n.op for n in removed]) == ([st.cos], [st.exp, st.sin])
    assert [old is inner for _, _, old in changes] == [True, True]
    assert_consistent(graph)


def test_a_replacement_may_read_what_it_replaces():
    x = st.scalar("x")
    y = st.exp(x)
    graph = so.FunctionGraph([x], [-y])
    graph.replace([(y, st.sin(y))])
    assert formula(graph.outputs[0]) == "negative(sin(exp(x)))"
    assert_consistent(graph)


def test_constants_merge_by_their_bits():
    x = st.scalar("x")
    graph = so.FunctionGraph([x], [x + 0.0, x * 0.0, x + -0.0])
    a, b, c = (y.owner.inputs[1] for y in graph.outputs)
    assert a is b and a is not c


def test_a_missing_input_is_named():
    x, y = st.scalar("x"), st.scalar("y")
    with pytest.raises(so.MissingInputError, match="y is needed"):
        so.FunctionGraph([x], [x + y])


def test_compiling_leaves_the_users_graph_alone():
    x = st.vector("x")
    y = st.log(1 + st.exp(x * 1))
    before = formula(y)
    so.function([x], y, target="numpy")
    assert formula(y) == before
    assert not any(v.clients for node in toposort([y]) for v in node.inputs)


def test_traversal_stops_where_told_and_shares_the_rest():
    x, y, z = st.scalar("x"), st.scalar("y"), st.scalar("z")
    left, right = st.exp(x), st.sin(y)
    total = left + right
    assert [node.op for node in toposort([total], {left})] == [st.sin, st.add]
    assert [formula(v) for v in leaves([total], {left})] == ["y", "exp(x)"]
    (new,) = rebuild([total], {x: z})
    assert formula(new) == "add(exp(z), sin(y))" and new.owner.inputs[1] is right


def test_the_listing_tells_namesakes_apart():
    a, b = st.vector("x", shape=("n",)), so.shared(1.0, "x")
    y = a * b + 2
    assert listing([a, b], toposort([y]), [y]).splitlines() == [
        "input x: float64[n]",
        "shared x%2: float64[]",
        "%1: float64[n] = multiply(x, x%2)",
        "%2: float64[n] = add(%1, 2.0)",
        "return %2",
    ]
