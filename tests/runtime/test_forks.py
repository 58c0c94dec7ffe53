"""A fork while other threads are at work: the child sees whole updates, and neither side hangs."""

from tests.helpers import run_python

PRELUDE = """
    import signal, sys, threading, time
    from dataclasses import dataclass
    from tests.helpers import Double
    signal.alarm(120)

    def holds_in_child(test):
        if (child := os.fork()) == 0:
            signal.alarm(100)
            try:
                os._exit(0 if test() else 1)
            finally:
                os._exit(2)
        return os.waitpid(child, 0)[1] == 0
"""


def test_a_child_sees_all_of_an_update_or_none():
    run_python(f"""{PRELUDE}
    w, count, log = so.shared(np.zeros(2**21)), so.shared(0.0), so.shared(np.zeros(0), shape=[None])
    step = st.scalar("step")
    both = {{w: w + step, count: count + step}}
    plain, in_numpy = (so.function([step], [], updates=both, target=t) for t in ("c", "numpy"))
    # This one takes the general path, calls back, and replaces one array after overwriting the others.
    growing = so.function([step], Double()(step), updates=both | {{log: st.append(log, step)}})
    cfunc = plain.cfunc

    for call in (plain, in_numpy, cfunc, growing):
        w.set_value(np.zeros(2**21)), count.set_value(0)
        done = threading.Event()
        def work():
            while not done.is_set():
                call(1.0)
        def is_whole():
            seen = count.get_value()
            whole = (w.get_value() == seen).all() and len(log.get_value()) == seen * (call is growing)
            return whole and call(1.0) is not None and count.get_value() == seen + 1
        (thread := threading.Thread(target=work)).start()
        results = [holds_in_child(is_whole) for _ in range(6)]
        done.set(), thread.join()
        assert all(results), (call, results)
    """)


def test_a_fork_waits_neither_for_an_endless_loop_nor_for_a_python_op():
    run_python(f"""{PRELUDE}
    w, n, entered = so.shared(np.zeros(8)), st.scalar("n"), threading.Event()

    @dataclass(frozen=True)
    class Waiting(Double):
        def perform(self, node, inputs):
            if inputs[0] == 0:
                entered.set(), threading.Event().wait()
            if inputs[0] == 1:
                assert holds_in_child(lambda: True)
            return inputs

    def counting(w, limit):
        return so.function([n], [], updates={{w: so.while_loop(lambda c: c[0] < limit, lambda c: c + 1, w)}})

    v, u = so.shared(np.zeros(8)), so.shared(np.zeros(8))
    entry, general, waiting = counting(w, n), counting(v, Double()(n)), counting(u, Waiting()(n))
    waiting(1.0)
    for f, limit in [(entry, np.inf), (general, np.inf), (waiting, 0.0)]:
        threading.Thread(target=f, args=[limit], daemon=True).start()
    entered.wait()
    while not (w.cell.counters[1] and v.cell.counters[1]):
        time.sleep(0.01)
    def goes_on():
        entry(3.0), general(3.0), waiting(3.0)
        return [set(x.get_value()) for x in (w, v, u)] == [{{3}}, {{6}}, {{3}}]
    assert holds_in_child(goes_on)
    os._exit(0)
    """)


def test_a_fork_during_any_import_of_a_first_function():
    run_python(f"""{PRELUDE}
    import queue
    importing, forking, parent = queue.SimpleQueue(), threading.Semaphore(0), os.getpid()
    CHOSEN = {{"symop.runtime.abi", "symop.runtime.program", "numpy.random", "symop.compile.recipe"}}

    def dawdle(event, arguments):
        file = getattr(arguments[0], "co_filename", "") if event == "exec" else ""
        path = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if os.getpid() == parent and path.endswith(tuple(CHOSEN)):
            importing.put(path), forking.acquire(timeout=2), time.sleep(0.1)

    def first():
        import copy
        x = st.vector("x")
        so.testing.verify_grad(st.exp, [np.ones(2)], target="numpy")
        return copy.deepcopy(so.function([x], x + 1))([1]) == 2

    sys.addaudithook(dawdle)
    threading.Thread(target=lambda: (first(), importing.put(None))).start()
    results = {{}}
    for name in iter(importing.get, None):
        forking.release()
        results[name] = holds_in_child(first)
    assert len(results) >= 3 and all(results.values()), results
    """)


def test_a_fork_in_the_middle_of_another_threads_compile():
    run_python(f"""{PRELUDE}
    import gc
    from symop.graph.forks import cached_property
    so.compile.pipeline._LARGE_GRAPH, parent, entered = 0, os.getpid(), threading.Event()

    class Slow:
        @cached_property
        def value(self):
            if os.getpid() == parent:
                entered.set(), threading.Event().wait()

    stuck = so.rewrite.rule(st.exp, name="stuck")(lambda node: Slow().value)
    def compiles():
        return so.function([x := st.scalar("x")], st.exp(x), include=stuck, target="numpy")(0) == 1

    threading.Thread(target=compiles, daemon=True).start()
    entered.wait()
    assert not gc.isenabled() and holds_in_child(lambda: compiles() and gc.isenabled())
    """)
