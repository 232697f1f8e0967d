"""Fused steps and the stopwatch, on the pretended driver. The toy region gives 3 * x + 10 * sum(x)."""

import math
from contextlib import nullcontext

import numpy as np
import pytest

from trtx import TrtxError
from trtx.ext import Address, FusedLaunch, Overflow
from trtx.tooling import UnexpectedShape


def toy(x):
    return 3 * x + 10 * x.sum()


def test_regions_run_between_engines_at_any_size_and_compile_only_at_load(machine):
    run = machine.load("a = fused x", "b = engine a", "y = fused b")
    assert sorted(machine.driver.compiled) == ["add up", "clear", "spread"]
    for size in (4, 100, 4, 3000, 100, 0, 4):
        x = np.float32(np.arange(size) % 3 - 1)
        np.testing.assert_allclose(run(x=x)["y"], toy(toy(x) + 1), rtol=1e-6)
    assert len(machine.driver.compiled) == 3


def test_a_warm_start_compiles_nothing_and_closing_unloads(machine):
    machine.load("y = fused x", store=machine.store).executable.close()
    assert not machine.driver.modules
    run = machine.load("y = fused x", store=machine.store)
    assert (run(x=[1, 2])["y"].tolist(), len(machine.driver.compiled)) == ([33, 36], 3)


@pytest.mark.parametrize(("capability", "can"), [((9, 0), True), ((8, 9), False)])
def test_launches_overlap_only_behind_fused_ones_and_from_hopper_on(machine, capability, can):
    machine.device.activate().capability = capability
    machine.load("a = fused x", "b = fused a", "c = engine b", "y = fused c")(x=[1])
    assert machine.driver.overlaps[:9] == [False, can, can, can, can, can, False, can, can]


def test_a_graph_keeps_its_own_addresses(machine):
    run, arrays = machine.load("y = fused x"), [machine.array([value]) for value in (1, 2)]
    targets = [machine.array([0]) for _ in arrays]
    for _ in range(4):
        for array, target in zip(arrays, targets, strict=True):
            target.values[:] = 0
            run(x=array, out={"y": target})
        assert [target.values[0] for target in targets] == [13, 26]
    assert machine.driver.calls["cuGraphLaunch"]


def test_an_overflow_is_told_once(machine):
    run = machine.load("y = fused x")
    for after in ([1], []):
        with pytest.raises(Overflow, match="left fp16"):
            run(x=[np.inf])
        assert run(x=after)["y"].tolist() == [13] * len(after)


def test_sizes_that_a_region_refuses_name_its_ops(machine):
    run = machine.load("y = fused x")
    with pytest.raises(TrtxError, match="region of y = fused x cannot take x at 13: it is unlucky") as caught:
        run(x=np.ones(13))
    assert not isinstance(caught.value, UnexpectedShape)
    with pytest.raises(UnexpectedShape, match="it is prime"):
        run(x=np.ones(17))


def test_each_launch_has_a_row_and_its_repeats_spoil_nothing(machine):
    run = machine.load("a = fused x", "y = fused a")
    run(x=[1, 2])
    rows = run.executable.attribute(3)
    assert [row[:2] for row in rows[:3]] == [
        (f"fused {one}", (f"op of {one}",)) for one in ("clear", "add up", "spread")
    ]
    assert [row[2] for row in rows] == pytest.approx([1e-6, 50e-6, 3e-6] * 2)
    machine.driver.synchronize()
    values = [block.view(np.float32) for block in machine.driver.memory.values()]
    assert any(np.array_equal(one[at:][:2], [789, 798]) for one in values for at in range(0, one.size, 64))


def adding(blocks=1, threads=32, shared=0, source="add up"):
    return FusedLaunch(
        source, (blocks, 1, 1), threads, shared, [Address("x"), np.int32(64), Address("scratch", 8, True)]
    )


@pytest.mark.parametrize("captures", [True, False])
def test_the_stopwatch_times_what_can_run_and_leaves_nothing_behind(machine, captures):
    waits, driver = [], machine.driver
    machine.device.activate().green_context = "green" if captures else None
    launches = [adding(), adding(threads=2048), adding(20, shared=60_000), adding(shared=200_000), adding()]
    with machine.device.stopwatch(
        lambda: nullcontext(waits.append((list(driver.compiled), driver.clock)))
    ) as stopwatch:
        assert stopwatch.chip.shared_bytes == 100_000
        assert stopwatch.seconds(launches, 256) == pytest.approx([50e-6, math.inf, 1e-3, math.inf, 50e-6])
        assert stopwatch.seconds([adding()], 256) == pytest.approx([50e-6])
    assert waits == [(["add up"], 0)]
    assert (driver.modules, driver.memory) == ([], {})


def test_a_load_takes_what_the_stopwatch_compiled_and_stores_only_its_own(machine):
    with machine.device.stopwatch() as stopwatch:
        stopwatch.seconds([adding()], 256)
        with pytest.raises(TrtxError, match="does not compile"):
            stopwatch.seconds([adding(source="nonsense")], 256)
        assert not machine.store
        machine.load("y = fused x", store=machine.store)
    assert (sorted(machine.driver.compiled), len(machine.store)) == (["add up", "clear", "spread"], 3)


def test_specialising_captures_a_dynamic_stage_again(machine):
    run = machine.load("y = engine x")
    run(x=[1, 2])
    before = machine.driver.calls["cuStreamBeginCapture"]
    run.executable.specialise()
    assert machine.driver.calls["cuStreamBeginCapture"] > before
    assert run(x=[3, 4])["y"].tolist() == [4, 5]


def test_a_similar_program_compiles_and_stores_nothing(machine):
    run = machine.load("a = engine x", "y = fused a", store=machine.store)
    other = machine.load("b = engine x", "y = fused b").executable
    stored, compiled = dict(machine.store), len(machine.driver.compiled)
    cache = machine.config.create_runtime_cache.return_value
    cache.deserialize.reset_mock()
    similar = run.executable.load_similar(other._loaded.program)
    assert similar.run({"x": np.float32([1])}, 0, stream=None, out={})["y"].tolist() == [26]
    similar.close()
    cache.deserialize.assert_called_once_with(b"kernels")
    assert (machine.store, len(machine.driver.compiled)) == (stored, compiled)
