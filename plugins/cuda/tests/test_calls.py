"""What a model keeps from one call to the next. It needs no GPU: see conftest.py."""

import importlib
import os
import random
from unittest.mock import Mock

import numpy as np
import pytest

import trtx

CHAIN = ["a = engine x", "b = doubled a", "c = engine b", "d = doubled c", "e = engine d", "y = doubled e"]


def check(run, size, seed=0, **options):
    x = np.random.default_rng(seed).normal(size=size).astype("float32")
    np.testing.assert_array_equal(run(x=x, **options)["y"], x + 1)


def test_only_a_new_shape_places_the_tensors(machine, monkeypatch):
    run, layout = machine.load(), importlib.import_module("trtx_cuda.placement").Layout
    monkeypatch.setattr(layout, "plan", Mock(wraps=layout.plan))
    for seed, size in enumerate([4, 4, 4, 900, 900, 4]):
        check(run, size, seed)
    assert layout.plan.call_count == 2


def test_a_large_input_arrives_whole_while_its_staging_grows(machine, monkeypatch):
    for name, size in {"_THREADED_BYTES": 1024, "_CHUNK_BYTES": 256, "_SEGMENT_BYTES": 1024}.items():
        monkeypatch.setattr(f"trtx_cuda.transfer.{name}", size)
    run = machine.load()
    for seed, size in enumerate([1001, 1001, 300, 1001, 1001, 1001, 257]):
        check(run, size, seed)


def test_large_blocks_are_freed_when_they_are_outgrown(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.stages._UNMOVED_BYTES", 1024)
    run = machine.load()
    for size in (256, 512, 4096, 512):
        check(run, size)
    assert sorted(block.size for block in machine.driver.memory.values()) == [512, 1024, 1024, 16384, 16384]


def test_a_repeated_call_survives_a_failed_one_that_moved_its_memory(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.stages._UNMOVED_BYTES", 0)
    run = machine.load()
    check(run, 4)
    with pytest.raises(trtx.TrtxError, match="out="):
        check(run, 4096, out={"y": np.empty(1, "float32")})
    check(run, 4, seed=1)


def test_tensors_that_are_never_alive_at_once_share_memory(machine):
    run = machine.load(*CHAIN)
    assert run(x=np.zeros(1024))["y"].tolist() == [14] * 1024
    assert sorted(block.size for block in machine.driver.memory.values()) == [512, 4096, 4096, 4096]


def test_a_tensor_outlasts_the_growth_of_its_slot_in_a_later_stage(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.stages._UNMOVED_BYTES", 0)
    run = machine.load("a = engine x", "h = negated x", "y = engine a h", "z v = engine w", outputs="y z v")
    results = run(x=[1, 2], w=np.ones(1024))
    assert (results["y"].tolist(), results["z"].tolist()) == ([2, 2], [2] * 1024)


@pytest.mark.parametrize("seed", range(20))
def test_any_program_gives_the_values_of_its_steps(machine, monkeypatch, seed):
    monkeypatch.setattr("trtx_cuda.stages._UNMOVED_BYTES", 1024)
    draw, names, lines = random.Random(seed), ["x"], []
    for at in range(8):
        kind = draw.choice(["engine", "engine", "engine!", "doubled", "doubled!", *["negated"] * (seed % 2)])
        reads = draw.sample(names, min(len(names), 2 if "engine" in kind else 1))
        lines.append(f"t{at} = {kind} {' '.join(reads)}")
        names.append(f"t{at}")
    outputs = draw.sample(names, 3)
    run, stream = machine.load(*lines, outputs=" ".join(outputs)), machine.stream()
    calls = []
    for size in [3, 3, 3, 700, 3, 0, 2000, 700, 700, 700]:
        values = {"x": np.float32([draw.randrange(3) for _ in range(size)])}
        for line in lines:
            name, _, kind, *reads = line.split()
            total = sum(values[read] for read in reads)
            values[name] = total + 1 if "engine" in kind else 2 * total if "doubled" in kind else -total
        x = draw.choice([values["x"], machine.array(values["x"], offset=draw.choice([0, 4]))])
        out = draw.choice([{}, {outputs[0]: np.empty(size, "f")}, {outputs[1]: machine.array(np.zeros(size))}])
        calls.append((run(x=x, stream=draw.choice([None, stream]), out=out), values))
    stream.synchronize()
    for results, values in calls:
        got = {name: np.asarray(getattr(array, "values", array)).tolist() for name, array in results.items()}
        assert got == {name: values[name].tolist() for name in outputs}


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize(("x", "kept"), [([1, -5, 2], [2, 3]), ([-5, -5, -5], [-1])])
def test_a_count_decides_the_sizes_of_what_follows(machine, on_gpu, x, kept):
    run = machine.load("a = engine! x", "p = positives a", "y = engine! p", outputs="p y")
    for _ in range(3):
        results = run(x=machine.array(x) if on_gpu else x, stream=machine.stream())
        assert [np.asarray(array).tolist() for array in results.values()] == [kept, [one + 1 for one in kept]]


@pytest.mark.parametrize(
    "refusal", ["set_optimization_profile_async", "set_input_shape", "set_tensor_address", "execute_async_v3"]
)
def test_a_refusal_by_tensorrt_is_an_error_even_if_it_logs_nothing(machine, refusal):
    run = machine.load()
    machine.driver.failing = {refusal}
    with pytest.raises(trtx.TrtxError, match="of y = engine x: it gives no reason"):
        check(run, 5, profile=1)
    machine.driver.failing = set()
    check(run, 5, profile=1)


def test_a_refused_cache_of_kernels_is_an_error(machine):
    machine.config.set_runtime_cache.return_value = False
    with pytest.raises(trtx.TrtxError, match="cannot load the engine"):
        machine.load()


def test_a_call_is_measured_without_its_copies_and_leaves_the_model_right(machine):
    machine.driver.Event = lambda: Mock(time_since=lambda start: 1.0)
    run = machine.load("a = engine x", "b = negated a", "c = engine b", "y = engine! c")
    run(x=[1, 2])
    before = machine.driver.calls.copy()
    assert run.executable.device_seconds(10) == [1e-3] * 10
    since = machine.driver.calls - before
    assert (since["download"], since["cuGraphLaunch"] + since["cuStreamBeginCapture"]) == (2, 2 * 12)
    assert run(x=[3, 4])["y"].tolist() == [-2, -3]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_and_frees_nothing(machine):
    run = machine.load()
    result = run(x=machine.array([1, 2]))["y"]
    (kind,) = importlib.import_module("trtx_cuda").trtx_devices()
    if not (child := os.fork()):
        status = 1
        try:
            before = machine.driver.calls.copy()
            for use in (lambda: run(x=[1]), result.numpy, machine.load, lambda: kind.open(0)):
                with pytest.raises(trtx.TrtxError, match=r"forked.*spawn"):
                    use()
            run.executable.flush()
            run.executable.close()
            machine.executables.clear()
            run = result = use = None
            status = int(machine.driver.calls != before)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    check(run, 4)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_copy_of_an_output(machine):
    run, (reading, writing) = machine.load(), os.pipe()
    dropped, kept = run(x=[1])["y"], run(x=[2])["y"]
    if not (child := os.fork()):
        try:
            os.read(reading, 1)
            kept += 10
            os._exit(int(dropped[0] + kept[0]))
        finally:
            os._exit(1)
    del dropped
    run(x=[50])
    os.write(writing, b"!")
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), kept[0]) == (15, 3)
