"""Sizes that kernels report, on the pretended driver."""

import pytest


def test_counts_that_no_step_needs_yet_reach_the_host_together(machine):
    run = machine.load("a = positives x", "b = positives w", "y = engine a b")
    assert run(x=[1, -1, 2], w=[-5, 10, 20, -5])["y"].tolist() == [12, 23]
    assert machine.driver.calls["download"] == 2  # both counts, and then the output


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_size_with_no_bound_grows_and_loses_nothing(machine, on_gpu):
    run = machine.load("a = engine x", "b = counting a", "c = engine b", "y = counting c", outputs="b y")
    for size in (1, 700, 3, 0, 2000):
        outputs = run(x=machine.array([size - 1]) if on_gpu else [size - 1])
        b, y = (one.numpy() if on_gpu else one for one in outputs.values())
        assert b.tolist() == list(range(size, 0, -1))
        assert y.tolist() == list(range(size + 1 if size else 0, 0, -1))


def test_room_that_has_grown_stays(machine):
    run = machine.load("a = engine x", "y = counting a")
    run(x=[99])
    machine.driver.calls.clear()
    assert len(run(x=[109])["y"]) == 110
    assert machine.driver.calls["counting"] == 1


def test_an_engine_after_a_count_is_lent_what_each_shape_needs(machine):
    run = machine.load("a = positives x", "y = sized a")
    for count in (1, 1, 1, 30, 1, 30, 30, 1):
        assert run(x=[2] * count + [-1] * (30 - count))["y"].tolist() == [3] * count


def test_an_empty_input_gets_one_context_of_its_own(machine):
    run = machine.load("a = counting x", "y = engine a")
    before = machine.contexts
    for count in (3, 0, 4, 0, 0, 1):
        assert run(x=[count])["y"].tolist() == list(range(count + 1, 1, -1))
    assert machine.contexts - before <= 2


def test_an_engine_whose_outputs_the_data_leaves_empty_is_not_run(machine):
    run = machine.load("a = counting x", "y = sized a")
    assert run(x=[1])["y"].tolist() == [2]
    machine.driver.calls.clear()
    for _ in range(4):
        assert run(x=[0])["y"].tolist() == []
    assert not machine.driver.calls["enqueue"]
    assert run(x=[2])["y"].tolist() == [3, 2]
