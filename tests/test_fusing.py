"""The race between layers and fused kernels, and what the commands say of it, on a device whose times are made up.

Its engines are simulated. Its fuser takes runs of some op types, and its fused steps evaluate their references.
"""

import json
import shlex
import warnings
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError, Unsupported
from trtx._cli.main import main
from trtx._model.mixing import best_mix
from trtx.ext import (
    DeviceKind,
    FusedStep,
    Fuser,
    Fusion,
    FusionWarning,
    Overflow,
    Program,
    Registry,
    Trial,
    make_cases,
    open_device,
    read_cases,
    run_trial,
    trials_of,
)
from trtx.tooling import build, evaluate_graph, read_built
from trtx_deploy import _job

X = np.random.default_rng(0).uniform(-1, 1, (8, 16)).astype(np.float32)
RANGE = {"x": [(1, 16), (8, 16), (9, 16)]}


def chain(*types, shape=(8, 16), gain=0.4):
    """Step N writes tN."""
    ops, weights, random = [], {}, np.random.default_rng(1)
    for number, type_ in enumerate(types):
        type_, attrs = (type_, {}) if isinstance(type_, str) else type_
        inputs = {"X": f"t{number - 1}" if number else "x"}
        if type_ == "matmul_v2":
            inputs["Y"], weights[f"w{number}"] = f"w{number}", np.float32(random.normal(0, gain, (16, 16)))
        ops.append(Op(type_, inputs, {"Out": f"t{number}"}, attrs))
    return Graph({"x": TensorType("float32", shape)}, ops, [f"t{len(types) - 1}"], weights)


MODEL = chain("matmul_v2", "tanh", "leaky_relu", "matmul_v2")


class Loaded:
    overflowed = False

    def __init__(self, machine, program, store):
        self.machine, self.program, self.store, self.specialised = machine, program, store, False
        machine.loaded.append(self)
        store.put("fused" if program.fused else "layers", b"kernels")

    def run(self, inputs, profile, *, stream, out):
        machine, program = self.machine, self.program
        values = {**program.constants, **inputs}
        for step in program.steps:
            given = {name: values[name] for name in step.inputs}
            if isinstance(step, FusedStep):
                results = machine.run_fused(step, given)
            else:
                step = replace(step, network=machine.networks[step.plan]) if hasattr(step, "plan") else step
                alone = Program(step.inputs, step.outputs, (step,), {}, program.dtypes)
                results = machine.simulator.load(alone, machine.registry, None).run(given, profile, stream=None, out={})
            values.update({name: results[name].astype(program.dtypes[name]) for name in step.outputs})
        return {name: values[name] for name in program.outputs}

    def attribute(self, repeats):
        machine, rows = self.machine, []
        for step in self.program.steps:
            for op in step.ops:
                if isinstance(step, FusedStep):
                    rows.append(("fused toy", (op,), machine.fused_us.get(op.split()[0], 50) * 1e-6))
                else:
                    rows.append(("layer", (op,), 100e-6 if self.specialised else 300e-6))
        return rows

    def device_seconds(self, repeats):
        return [sum(row[2] for row in self.attribute(1))] * repeats

    def specialise(self):
        self.specialised = True

    def load_similar(self, program):
        return Loaded(self.machine, program, type("Nowhere", (), {"put": lambda *_: None})())

    def close(self):
        self.machine.loaded.remove(self)

    settle = flush = prepare_batch = lambda self: None
    memory_bytes = lambda self: 1  # noqa: E731


class Machine:
    """A device, and the plugin that offers it and a fuser."""

    name, description, simulated = "toy", "a toy", False

    def __init__(self):
        self.graph, self.types, self.fused_us = MODEL, {"tanh", "leaky_relu"}, {}
        self.spoil = lambda op, values: values
        self.bind = lambda plan, shapes: None
        self.loaded, self.loads, self.tunings, self.networks, self.bodies = [], 0, 0, {}, []
        self.simulator = open_device("simulator")
        self.activate, self.adopt = self.simulator.activate, self.simulator.adopt
        self.registry = Registry({"toy": self})
        self.registry.fusers = {"toy": self.registry.fusers["toy"]}

    @trtx.hookimpl
    def trtx_devices(self):
        return [DeviceKind("toy", lambda index: self)]

    @trtx.hookimpl
    def trtx_fusers(self):
        def finds(graph, catalog):
            return bool(self.fuse(graph, catalog, None, ()))

        fuse, bind = (lambda *given: self.fuse(*given)), (lambda *given: self.bind(*given))
        return [Fuser("toy", finds, fuse, bind, lambda plan: [])]

    @trtx.hookimpl
    def trtx_load(self, path):
        return self.graph if str(path) == "model" else None

    def load(self, program, registry, store):
        self.loads += 1
        return Loaded(self, program, store)

    @contextmanager
    def stopwatch(self, quiet):
        yield quiet

    def build(self, program, settings, progress=None, *, portable):
        built = build(program, settings, progress)
        self.networks.update({step.plan: step.network for step in built.engines})
        return built

    def fuse(self, graph, catalog, stopwatch, spared):
        if stopwatch:
            self.tunings += 1
            with stopwatch():
                assert self.loaded, "the layers must be ready before anything is timed"
        taken = [op for op in graph.ops if op.type in self.types and op not in spared]
        fusions = []
        for ops in (list(ops) for is_taken, ops in groupby(graph.ops, lambda op: op in taken) if is_taken):
            written = [name for op in ops for name in op.writes]
            read = {*graph.outputs, *(name for op in graph.ops if op not in ops for name in op.reads)}
            inputs = [name for op in ops for name in op.reads if name not in written and name not in graph.weights]
            outputs = [name for name in written if name in read]
            self.bodies.append(Graph({name: graph.values[name].type for name in inputs}, ops, outputs, graph.weights))
            fusions.append(Fusion(ops, inputs, outputs, len(self.bodies) - 1, np.zeros(0), ops))
        return fusions

    def run_fused(self, step, given):
        def evaluate(converter, op, lookup):
            return {name: self.spoil(op, one) for name, one in trtx.ext.evaluate(converter, op, lookup).items()}

        wide = {name: np.float32(values) for name, values in given.items()}
        results = evaluate_graph(self.bodies[step.plan], wide, self.registry.converters, evaluate)
        if not all((abs(values) < 65520).all() for values in (*wide.values(), *results.values())):
            raise Overflow(step.status.checks[0].message)
        return results

    def compile(self, graph=None, **options):
        self.lines = []
        options = {"precision": "fp16", "device": "toy", "cache": False, **options}
        return trtx.compile(graph or self.graph, registry=self.registry, progress=self.lines.append, **options)

    def scaling(self, type_, factor):
        self.spoil = lambda op, values: values * factor if op.type == type_ else values


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    for module in ("trtx._model.race", "trtx._model.recipe", "trtx_deploy._direct"):
        monkeypatch.setattr(f"{module}.build", machine.build)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield machine


def fused_ops(model):
    return [op.split()[0] for step in model.program.fused for op in step.ops]


@pytest.mark.parametrize(("us", "wins"), [(50, True), (101, False)])
def test_the_faster_is_kept_loaded_and_cached_and_the_other_is_freed(machine, tmp_path, us, wins):
    machine.fused_us = {"tanh": us, "leaky_relu": us}
    model = machine.compile(cache=tmp_path)
    assert (bool(model.program.fused), machine.loaded, machine.loads) == (wins, [model.executable], 2)
    assert f"On a toy, the layers take 400 us, and the fused kernels take {200 + 2 * us} us" in machine.lines
    assert machine.lines[-1] == f"Chose the {'fused kernels' if wins else 'layers'}"
    assert len(list(tmp_path.glob("*.kernels"))) == 1
    np.testing.assert_allclose(model.run({"x": X})["t3"], trtx.reference(MODEL, {"x": X})["t3"], atol=0.01)
    again = machine.compile(cache=tmp_path)
    assert (bool(again.program.fused), again.program.unfused, machine.tunings) == (wins, (1, 0) if wins else None, 1)


@pytest.mark.parametrize(("us", "wins"), [(108, True), (112, False)])
def test_over_a_range_a_tie_goes_to_the_fused_kernels(machine, us, wins):
    machine.fused_us = {"tanh": us, "leaky_relu": us}
    assert (
        bool(machine.compile(replace(MODEL, inputs={"x": TensorType("float32", [-1, 16])}), shapes=RANGE).program.fused)
        == wins
    )


def looping():
    counting = [
        Op("scale", {"X": "turn"}, {"Out": "next"}, {"bias": 1.0}),
        Op("less_than", {"X": "next", "Y": "n"}, {"Out": "go"}),
    ]
    body = trtx.Region.of(["x", "turn"], [*MODEL.ops, *counting], ["go", "t3", "next"])
    loop = Op("while", {"Condition": "yes", "X": ["x", "zero"]}, {"Out": ["y", "turns"]}, {}, {"body": body})
    weights = {**MODEL.weights, "yes": np.array([True]), "zero": np.int64([0]), "n": np.int64([3])}
    return Graph(MODEL.inputs, [loop], ["y"], weights)


@pytest.mark.parametrize(("us", "fused"), [(50, ["tanh", "leaky_relu"]), (150, [])])
def test_the_body_of_a_loop_has_a_race_of_its_own(machine, us, fused):
    machine.fused_us = {"tanh": us, "leaky_relu": us}
    model = machine.compile(looping())
    assert (fused_ops(model), machine.loaded) == (fused, [model.executable])


def test_a_body_whose_kernels_are_wrong_keeps_its_layers(machine):
    machine.scaling("tanh", 1.2)
    with pytest.warns(FusionWarning, match="from the reference"):
        assert not machine.compile(looping()).program.fused


def test_always_fuses_whatever_the_time_and_never_does_not(machine):
    machine.fused_us = {"tanh": 999, "leaky_relu": 999}
    assert machine.compile(kernels="always").program.fused
    machine.fused_us = {}
    assert (machine.compile(kernels="never").program.fused, machine.tunings) == ([], 1)


def test_with_no_region_nothing_more_is_built(machine):
    machine.types = set()
    machine.compile()
    assert (machine.loads, machine.tunings, len(machine.networks)) == (1, 0, 1)


def test_a_mix_is_tried_where_it_promises_to_win(machine):
    machine.fused_us = {"tanh": 20, "leaky_relu": 300}
    model = machine.compile()
    assert (fused_ops(model), machine.loaded) == (["tanh"], [model.executable])


def test_a_mix_pays_for_its_crossings():
    layers = [("", (op,), 10e-6) for op in "abc"]
    for middle, gain, spared in ((18e-6, 0, ""), (40e-6, 20e-6, "b")):
        fused = [("", (op,), seconds) for op, seconds in zip("abc", (1e-6, middle, 1e-6), strict=True)]
        assert best_mix(layers, fused, set("abc")) == (pytest.approx(gain), set(spared))


@pytest.mark.parametrize("kernels", ["auto", "always"])
def test_a_wrong_region_is_refused_even_if_the_outputs_hide_it(machine, kernels):
    machine.scaling("tanh", 1.05)
    with pytest.warns(FusionWarning, match=r"at leaky_relu \(t2\) they are 0.05 from the reference"):
        model = machine.compile(chain("matmul_v2", "tanh", "leaky_relu", "sign"), kernels=kernels)
    assert (model.program.fused, machine.loaded) == ([], [model.executable])


def test_kernels_that_differ_from_the_layers_are_kept_if_the_reference_sides_with_them(machine):
    real = machine.registry.converters["tanh"]
    machine.registry.converters["tanh"] = replace(real, convert=lambda net, x: real(net, x) * 1.05)
    assert machine.compile().program.fused


@pytest.mark.parametrize("shift", [-8, -40, 40])
def test_a_saturated_sigmoid_hides_no_wrong_kernel(machine, shift):
    graph = chain("matmul_v2", "tanh", ("scale", {"bias": shift}), "sigmoid")
    machine.types = {"tanh", "scale", "sigmoid"}
    assert machine.compile(graph).program.fused
    machine.scaling("scale", 1.1)
    with pytest.warns(FusionWarning, match="from the reference"):
        assert not machine.compile(graph).program.fused


def test_inputs_that_overflow_give_way_to_smaller_ones(machine):
    graph = chain("matmul_v2", "leaky_relu", "matmul_v2", "tanh", gain=150)
    assert machine.compile(graph, kernels="always").program.fused
    machine.scaling("leaky_relu", 1.1)
    with pytest.warns(FusionWarning, match="from the reference"):
        assert not machine.compile(graph, kernels="always").program.fused


def test_kernels_that_no_made_up_input_can_check_are_not_used(machine):
    ops = [
        *MODEL.ops,
        Op("scale", {"X": "i"}, {"Out": "j"}, {"bias": -50}),
        Op("gather", {"X": "t3", "Index": "j"}, {"Out": "y"}),
    ]
    graph = Graph({**MODEL.inputs, "i": TensorType("int32", [2])}, ops, ["y"], MODEL.weights)
    model = machine.compile(graph, kernels="always")
    assert (model.program.fused, model.run({"x": X, "i": np.int32([50, 51])})["y"].shape) == ([], (2, 16))
    assert any("accepts none of the random inputs" in line for line in machine.lines)


@pytest.mark.parametrize("with_stopwatch", [False, True])
def test_a_fuser_that_fails_costs_a_warning(machine, with_stopwatch):
    def fuse(graph, catalog, stopwatch, spared):
        if bool(stopwatch) == with_stopwatch:
            raise TrtxError("A generated kernel does not compile")
        return Machine.fuse(machine, graph, catalog, stopwatch, spared)

    machine.fuse = fuse
    with pytest.warns(FusionWarning, match="does not compile") as caught:
        model = machine.compile()
    assert (len(caught), model.program.fused, machine.loaded) == (1, [], [model.executable])


def test_layers_that_fail_fail_the_build(machine):
    def load(*_):
        raise TrtxError("out of order")

    machine.load = load
    with pytest.raises(TrtxError, match="out of order"):
        machine.compile()


def test_kernels_that_leave_a_part_of_the_range_to_the_host_are_not_used(machine):
    def bind(plan, shapes):
        if shapes["t0"][0] > 8:
            raise Unsupported("too many rows")

    machine.bind = bind
    assert not machine.compile(
        replace(MODEL, inputs={"x": TensorType("float32", [-1, 16])}), shapes=RANGE
    ).program.fused


def test_a_case_counts_before_fusing_and_fails_for_a_wrong_kernel_that_it_asks_for(machine):
    ops = [{"type": op.type, "inputs": op.inputs, "outputs": op.outputs} for op in chain("sin", "tanh", "sin").ops]
    table = {"name": "case", "inputs": {"x": {"shape": [8, 16]}}, "ops": ops, "outputs": ["t2"], "kernels": "always"}
    trial = Trial(make_cases({**table, "expect": {"engines": 1, "kernels": 0}})[0], "fp16", "static")
    assert (run_trial(trial, device="toy", registry=machine.registry).status, machine.tunings) == ("passed", 1)
    machine.scaling("tanh", 1.1)
    result = run_trial(trial, device="toy", registry=machine.registry)
    assert (result.status, "at tanh (t1)" in result.message) == ("failed", True)


@pytest.fixture
def cli(machine, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTX_DEVICE", "toy")
    monkeypatch.setattr(_job, "installed", lambda: machine.registry)

    def run(line, status=0, x=X):
        np.savez("in.npz", x=x)
        with pytest.raises(SystemExit) as exit_:
            main([*shlex.split(line), "--precision", "fp16", "--data", "in.npz"])
        captured = capsys.readouterr()
        assert exit_.value.code == status, captured
        return captured.out

    return run


def test_inspect_and_bench_show_regions_by_the_users_ops(cli):
    region = "2 ops, from tanh (t1) to leaky_relu (t2)"
    assert region in cli("inspect model").partition("where they are faster")[2]
    assert "t2 = trtx.fused(t0)" in cli("inspect model --after fuse")
    assert "2 engines, 0 kernels, 1 fused region, 0 ops" in cli("build model -o model.trtx")
    assert f"{region}, giving t2" in cli("inspect model.trtx")
    assert json.loads(cli("inspect model.trtx --json"))["fused"] == 1
    assert "tanh (t1) [fused toy]" in cli("bench model.trtx --warmup 0 --seconds 0")


def test_inspect_outlives_a_fuser_that_fails(machine, cli):
    machine.fuse = lambda *_: 1 / 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FusionWarning)
        assert "Partition: 1 engine" in cli("inspect model")


@pytest.mark.slow
def test_verify_blames_a_fused_kernel_that_is_wrong_only_on_real_data(machine, cli):
    machine.graph = chain("matmul_v2", "leaky_relu", "softplus", "matmul_v2")
    machine.types = {"leaky_relu", "softplus"}
    assert "Every output is within" in cli("verify model", x=100 * X)
    machine.spoil = lambda op, values: np.minimum(values, 30) if op.type == "softplus" else values
    shown = cli("verify model", status=1, x=100 * X)
    assert "The first op that goes wrong is softplus (t2)" in shown
    assert "A fused kernel is at fault" in shown
    assert machine.tunings == 1
    (trial,) = trials_of(read_cases(*Path("verify-failures").glob("*.toml")))
    assert run_trial(trial, device="toy", registry=machine.registry).status == "failed"


@pytest.mark.slow
def test_widening_tunes_only_its_first_build_and_its_last(machine, cli):
    machine.graph = chain(
        "matmul_v2", "matmul_v2", ("scale", {"scale": 1e-5}), "tanh", "matmul_v2", "leaky_relu", gain=1
    )
    machine.types = {"leaky_relu"}
    assert "Kept " in cli("build model -o model.trtx", x=20_000 * X)
    assert (machine.tunings, len(read_built(Path("model.trtx")).program.fused)) == (2, 1)
