"""Loops and branches, on a pretended driver that has conditional nodes. `small` is whether x[0] is below 10."""

import numpy as np
import pytest

from trtx import TrtxError
from trtx.ext import Overflow


@pytest.fixture(params=["as nodes", "steered"])
def as_nodes(request, machine):
    """With no green context nothing is captured, so the host steers."""
    if request.param == "steered":
        machine.device.activate().green_context = None
    yield request.param == "as nodes"
    machine.device.activate().green_context = "green"


def counting(machine, kind="engine"):
    return machine.loop("y = x -> now: go next", f"next = {kind} now", "go = small next")


def test_a_loop_runs_until_its_condition_fails_with_one_launch(machine, as_nodes):
    run = machine.load(counting(machine))
    assert run(x=[3, 5])["y"].tolist() == [10, 12]
    before = machine.driver.calls.copy()
    assert run(x=[7, 0])["y"].tolist() == [10, 3]
    since = machine.driver.calls - before
    assert (since["cuGraphLaunch"], since["enqueue"]) == ((1, 0) if as_nodes else (0, 3))


def test_state_may_change_places_and_further_results_are_the_last_turns(machine, as_nodes):
    loop = machine.loop("a b c = x y -> p q: go q sum p", "sum = engine p q", "go = small sum")
    run = machine.load(loop, outputs="a b c")
    assert {name: one.item() for name, one in run(x=[1], y=[2]).items()} == {"a": 7, "b": 12, "c": 4}


def test_a_row_is_written_in_place_and_the_first_state_is_kept(machine, as_nodes):
    lines = ["start = index now", "next = engine now", "end = index next", "go = small next"]
    loop = machine.loop("last table = x blank -> now rows: go next now", *lines, rows=[(1, 0, "start", "end")])
    run, blank = machine.load(loop, outputs="table"), machine.array(np.full(12, -1))
    for first in (6, 8):
        expected = [turn if first <= turn < 10 else -1 for turn in range(12)]
        assert run(x=[first], blank=blank)["table"].numpy().tolist() == expected


def test_a_row_of_minus_one_can_be_an_error(machine, as_nodes):
    lines = ["start = index now", "next = engine now", "end = index next", "go = small next"]
    loop = machine.loop("last table = x blank -> now rows: go next now", *lines, rows=[(1, 0, "start", "end", "No.")])
    run, blank = machine.load(loop, outputs="table"), np.full(12, -1)
    with pytest.raises(TrtxError, match="No"):
        run(x=[-3], blank=blank)
    assert run(x=[9], blank=blank)["table"][9] == 9


def test_only_the_taken_side_gives_results_or_faults(machine, as_nodes):
    branch = machine.branch("y z = go", ["a = engine! w", "a a"], ["x w"])
    run = machine.load("go = small x", branch, outputs="y z")
    assert [one.item() for one in run(x=[20], w=[np.inf]).values()] == [20, np.inf]
    assert [one.item() for one in run(x=[1], w=[4]).values()] == [5, 5]
    with pytest.raises(Overflow):
        run(x=[1], w=[np.inf])


@pytest.mark.parametrize("kind", ["engine!", "doubled!"])
def test_a_fault_in_one_turn_ends_the_loop_and_is_reported(machine, as_nodes, kind):
    inner = machine.branch("b = early", [f"a = {kind} w", "a"], ["w"])
    lines = ["early = small now", inner, "next = engine now", "back = doubled next", "go = small back"]
    run = machine.load(machine.loop("y z = x -> now: go next b", *lines))
    with pytest.raises(TrtxError, match="too large"):
        run(x=[0], w=[5000])
    assert run(x=[0], w=[1])["y"].item() == 5


def test_loops_nest(machine, as_nodes):
    inner = machine.loop("full = next -> now: go more", "more = engine now", "go = small more")
    outer = machine.loop(
        "y z = x x -> a b: go next sum", "next = engine a", inner, "sum = engine b full", "go = small next"
    )
    assert machine.load(outer, outputs="z")(x=[7])["z"].item() == 7 + 11 + 11 + 12


def test_the_host_steers_state_that_grows_and_sides_of_two_sizes(machine):
    loop = machine.loop("grown = x -> now: go next", "a = longer now", "next = engine a", "go = small next")
    run = machine.load(loop, "go = small x", machine.branch("b = go", ["grown"], ["x"]), "y = engine b")
    assert run(x=[7])["y"].tolist() == [11, 4, 3, 2]
    assert run(x=[11, 0])["y"].tolist() == [12, 1]


def test_a_side_that_does_not_take_the_shapes_matters_only_if_it_is_taken(machine):
    run = machine.load("go = small x", machine.branch("y = go", ["a = fused x", "a"], ["x"]))
    assert run(x=[10] * 13)["y"].tolist() == [10] * 13
    with pytest.raises(TrtxError, match="unlucky"):
        run(x=[0] * 13)


def test_a_branch_on_a_size_needs_no_node(machine):
    run = machine.load(machine.branch("y = x", ["a = longer x", "a"], ["b = engine x", "b"], axis=0))
    assert (run(x=[4])["y"].tolist(), run(x=[4, 5])["y"].tolist()) == ([4, 0], [5, 6])
    assert not machine.driver.conditions


def test_the_run_before_a_capture_leaves_an_earlier_stages_results_alone(machine):
    loop = machine.loop("c = b -> now: go next", "next = engine now", "go = small next")
    run = machine.load("a = positives x", "b = engine a", loop, "d = doubled c", "y = engine d")
    assert run(x=[-1, 6, 2])["y"].tolist() == [21, 13]


def test_the_host_steers_what_cannot_be_captured(machine):
    machine.driver.failing.add("cuGraphInstantiate")
    assert machine.load("x = engine w", counting(machine))(w=[2])["y"].item() == 10


def test_a_loop_meets_the_limit_on_turns(machine, as_nodes, monkeypatch):
    monkeypatch.setenv("TRTX_MAX_TURNS", "20")
    run = machine.load(counting(machine))
    assert run(x=[-10])["y"].item() == 10
    with pytest.raises(TrtxError, match=r"while.*21 against 20.*TRTX_MAX_TURNS"):
        run(x=[-11])


def test_an_endless_loop_can_be_interrupted(machine):
    run, turns = machine.load(counting(machine)), []

    def interrupt():
        machine.driver.on_query = lambda: None
        raise KeyboardInterrupt

    machine.driver.on_query, machine.driver.on_turn = interrupt, lambda: turns.append(1)
    with pytest.raises(KeyboardInterrupt):
        run(x=[-np.inf])
    assert len(turns) < 100
    assert run(x=[0])["y"].item() == 10


def test_a_call_on_a_stream_does_not_wait_for_its_loop(machine):
    run, stream = machine.load(counting(machine, "engine!")), machine.stream()
    result = run(x=machine.array([0, 2000]), stream=stream)["y"]
    with pytest.raises(TrtxError, match=r"earlier call.*too large"):
        result.numpy()


def test_a_loop_is_timed_as_a_whole(machine, as_nodes):
    run = machine.load(machine.loop("y = x -> now: go next", "next = fused now", "go = small next"))
    run(x=[0.1])
    assert run.executable.device_seconds(2) == pytest.approx([108e-6] * 2)
    ((title, ops, _),) = run.executable.attribute(2)
    assert (title, ops) == ("loop" if as_nodes else "loop, steered by the host", ("while",))
