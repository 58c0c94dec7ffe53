"""An op that can fail updates a large shared variable in place, and a failed call still changes nothing."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.tensor.plain_ops import AddRows

rows, amount = st.vector("rows", dtype="int64"), st.scalar("amount")


class Always(AddRows):
    __props__ = ()

    def __init__(self):
        self.destroy_map = {0: [0]}


def table(name="table"):
    return so.shared(np.ones((1000, 4)), name)


def understudies(f):
    plan = f._main.program.generated
    return [x.data for x in plan.memory.constants if x.data.size == 4000]


@pytest.mark.parametrize("op", [AddRows(), Always()], ids=str)
def test_the_table_is_copied_only_after_another_write(op):
    t = table()
    f = so.function([rows, amount], updates={t: op(t, rows, amount)})
    assert "in the memory of table" in f.explain() and "peak workspace: 0 bytes" in f.explain()
    f([1], 2.0)
    (copy,) = understudies(f)
    copy[-1] = 77  # A copy would wipe this out.
    f([1, 2], 1.0), f(rows=[2], amount=1)
    assert copy[-1] == 77 and t.get_value()[[0, 1, 2, -1], -1].tolist() == [1, 4, 3, 1]
    t.set_value(t.get_value() * 2)
    f([], 0.0)
    assert (copy == t.get_value().ravel()).all()


@pytest.mark.parametrize("options", [{}, {"check": True}, {"exclude": "fusion"}], ids=str)
def test_any_history_of_calls_failures_and_writes_is_that_of_numpy(options):
    def build(**options):
        a, b, calls = table("a"), table("b"), so.shared(0)
        updates = {a: AddRows()(a, rows, amount), b: AddRows()(b, rows - 1, -amount), calls: calls + 1}
        f = so.function([rows, amount], a[rows[0] % 1000].sum(), updates=updates, **options)
        return f, so.function([amount], updates={b: b * 0 + abs(amount)}, **options), a, b, calls

    def outcome(f, other, a, b, calls, *, turn):
        rng = np.random.default_rng(turn)
        try:
            if turn % 7 == 3:
                result = other(rng.uniform(0, 2))
            elif turn % 7 == 5:
                result = a.set_value(rng.uniform(0, 2, (1000, 4)))
            else:
                result = f(rng.integers(0, 6, 2), rng.normal(0, 0.5))
        except (so.IndexingError, so.InvalidValueError):
            result = "failed"
        return str(result)[:12], *(v.get_value().tobytes() for v in (a, b, calls))

    native, reference = build(**options), build(target="numpy")
    assert len(understudies(native[0])) == 2
    outcomes = [(outcome(*native, turn=k), outcome(*reference, turn=k)) for k in range(60)]
    assert all(ours == theirs for ours, theirs in outcomes)
    assert 10 < sum(ours[0] == "failed" for ours, _ in outcomes) < 35


def test_nothing_is_rehearsed_where_it_could_not_then_overwrite():
    t, small = table(), so.shared(np.ones((4, 4)), "small")
    new = AddRows()(t, rows, amount)
    updates = {t: new, small: AddRows()(small, rows, amount)}
    f = so.function([rows, amount], st.check(amount, new.sum() > 0, "empty"), updates=updates)
    assert not understudies(f) and "must stay as it is while" in f.why_not("inplace")


def test_a_profile_and_an_export_leave_the_understudy_alone(tmp_path):
    t = table()
    f = so.function([rows, amount], updates={t: AddRows()(t, rows, amount)}, name="f")
    f([0], -0.25)
    f.profile([0], -0.5)
    f([0], -0.5)
    assert t.get_value()[0, 0] == 0.25
    assert "so_catch_up" not in "".join(
        path.read_text() for path in f.export(tmp_path).parent.glob("f_parts/*")
    )


def test_results_of_lengths_from_data_arrive():
    a, b = table("a"), table("b")
    updates = {t: AddRows()(t, rows, amount) for t in (a, b)}
    f = so.function([rows, amount], [rows[rows > 1], rows[rows > 99]], updates=updates)
    assert [y.tolist() for y in f([1, 2, 3], 1.0)] == [[2, 3], []] and len(understudies(f)) == 2


def test_why_not_names_the_condition_that_failed():
    t, small, looped, twice = table(), so.shared(np.ones((4, 4))), table("looped"), table("twice")

    def add(x):
        return AddRows()(x, rows, amount)

    updates = {t: add(t), small: add(small), twice: add(add(twice))}
    updates[looped] = so.scan(lambda x, _: (add(x), None), looped, length=3)[0]
    f = so.function([rows, amount], updates=updates)
    answer = f.why_not("rehearse_update")
    assert "fired 1 time" in answer and "left 4 nodes alone" in answer
    assert all(
        text in answer for text in ("less than 16 KiB", "inside a loop", "from a shared variable straight")
    )
    assert "understudy" not in f.why_not("inplace")
