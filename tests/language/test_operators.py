"""What an `Operator` declares, and when it is set up and torn down."""

import functools
import gc

import pytest

from flowline import Operator, SchemaError, pipe

numbers = pipe.input("n")


class Model(Operator):
    def __init__(self):
        self.log = []

    def setup(self):
        self.log.append("setup")

    def teardown(self):
        self.log.append("teardown")

    def __call__(self, n):
        assert self.log[-1] == "setup"
        return n


def using(func):
    return numbers.map("n", "n", func).output("n")


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.__call__, functools.partial, using])
def test_an_operator_is_set_up_once_for_all_runs_until_the_pipeline_closes(wrap):
    model = Model()
    with using(wrap(model)) as p:
        assert model.log == []
        p(1), p(2), p.batch([3, 4]), list(p.stream([5]))
        assert model.log == ["setup"]
    assert model.log == ["setup", "teardown"]


def test_a_closed_pipeline_sets_up_again_when_it_runs():
    model = Model()
    p = using(model)
    for _ in range(2):
        p(1)
        p.close()
        p.close()
    assert model.log == ["setup", "teardown"] * 2


def test_an_operator_that_is_shared_is_torn_down_after_its_last_user():
    model = Model()
    first, second = using(model), numbers.map("n", "n", model).map("n", "n", model).output("n")
    first(1), second(1)
    first.close()
    assert model.log == ["setup"]
    second.close()
    assert model.log == ["setup", "teardown"]


def test_a_stream_keeps_the_operators_of_a_dropped_pipeline_until_it_ends():
    model = Model()
    rows = using(model).stream([1, 2])
    assert next(rows) == 1
    gc.collect()
    assert list(rows) == [2]
    assert model.log == ["setup", "teardown"]


def test_a_dropped_pipeline_tears_down():
    model = Model()
    using(model)(1)
    assert model.log == ["setup", "teardown"]


def test_a_failed_setup_names_its_step_and_tears_down_the_others():
    class Broken(Model):
        def setup(self):
            raise OSError("no weights")

    model, broken = Model(), Broken()
    p = numbers.map("n", "n", model).map("n", "n", broken).output("n")
    with pytest.raises(OSError, match="no weights") as caught:
        p(1)
    assert "setup of map 'Broken'" in caught.value.__notes__[0]
    assert (model.log, broken.log) == (["setup", "teardown"], [])


class Length(Operator):
    input_types = (str,)
    output_types = (int,)

    def __call__(self, text):
        return len(text) or None


def test_an_operators_types_are_declared_ones():
    p = using(Length())
    assert p.output_schema == {"n": int}
    for value, message in (([1], "as str"), ("", "as int")):
        with pytest.raises(SchemaError, match=message):
            p(value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pipe.input(n=int).map("n", "m", Length()), "holds int"),
        (lambda: numbers.map("n", {"m": str}, Length()), "its operator as int"),
        (lambda: numbers.map("n", ("a", "b"), Length()), "its operator has 1"),
        (lambda: numbers.map("n", "m", Length), r"Pass an instance: Length\(\)"),
        (lambda: numbers.map("n", "m", Operator()), "needs a function"),
    ],
)
def test_a_misused_operator_is_refused_when_built(build, message):
    with pytest.raises(SchemaError, match=message):
        build()


def test_a_thread_safe_operator_is_parallel_unless_given_one_worker():
    class Safe(Model):
        thread_safe = True

    assert "queue" in using(Safe()).explain()
    assert "queue" not in numbers.map("n", "n", Safe(), workers=1).output("n").explain()
    assert "queue" not in using(Model()).explain()
