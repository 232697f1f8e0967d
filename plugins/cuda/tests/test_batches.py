"""A new batch size is padded to a ready one, while another thread prepares it. Sizes go from 0 over 4 to 4096."""

import threading

import numpy as np
import pytest

from trtx import TrtxError


@pytest.fixture
def sizes(machine):
    """Those that the caller's thread has run. Any other thread waits for `sizes.go`, and its are in `sizes.aside`."""

    class Sizes(list):
        go, aside = threading.Event(), []

    def on_size(size):
        if threading.current_thread() is threading.main_thread():
            seen.append(size)
        else:
            assert seen.go.wait(10)
            seen.aside.append(size)

    seen, machine.on_size = Sizes(), on_size
    yield seen
    seen.go.set()


def check(run, size):
    x = np.arange(size) % 7
    assert run(x=x, w=2 * x)["y"].tolist() == (3 * x + 1).tolist()


def test_a_call_never_waits_for_a_new_size(machine, sizes):
    run = machine.load("y = batched! x w")  # the memory starts as large numbers, which would fail the check
    assert sizes == [4096, 4] * 2
    sizes.clear()
    for size in (100, 3, 100, 4095):
        check(run, size)
    assert sizes == [4096, 4, 4096, 4096]
    sizes.go.set()
    run.executable.prepare_batch()
    assert sizes.aside == [100, 4095]
    sizes.clear()
    for size in (100, 100, 99):
        check(run, size)
    assert (set(sizes), machine.driver.calls["cuGraphLaunch"]) == ({100}, 1)


def test_a_padded_call_still_fails_its_checks_and_an_empty_one_is_not_padded(machine, sizes):
    run = machine.load("y = batched! x w")
    with pytest.raises(TrtxError, match="too large"):
        run(x=[1, 5000], w=[0, 0])
    check(run, 0)
    assert sizes[-1] == 0


def test_a_size_that_cannot_be_prepared_is_left_to_the_call(machine):
    def on_size(size):
        if size == 100:
            raise TrtxError("no kernel")

    machine.on_size = on_size
    run = machine.load("y = batched x w")
    check(run, 100)
    with pytest.raises(TrtxError, match="no kernel"):
        run.executable.prepare_batch()


def test_after_forgetting_its_shapes_a_model_still_pads_and_closing_frees_all(machine, sizes):
    sizes.go.set()
    run = machine.load("y = batched x w")
    check(run, 100)
    assert run.executable._forget_shapes()
    check(run, 100)
    assert sizes[-1] == 4096
    run.executable.close()
    assert (sizes.aside, machine.driver.memory) == ([100, 100], {})
