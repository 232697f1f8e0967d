"""Which ops share an engine, and the ranges of the tensors between engines."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtx
from trtx import Graph, Op, TensorType, TrtxError, Unsupported
from trtx._passes.partition import partition
from trtx.ext import Range, Settings, plan

pytestmark = [pytest.mark.usefixtures("simulated"), pytest.mark.filterwarnings("ignore::trtx.FallbackWarning")]


def decline(net, x):
    raise Unsupported("it is a toy")


def steps(graph, **options):
    program = plan(graph, Settings.of(graph, **options))
    return [(type(step).__name__.removesuffix("Step"), len(step.ops)) for step in program.steps]


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 99), max_size=3)), max_size=14))
def test_groups_leave_no_cycle_and_are_as_few_as_any_path_allows(drawn):
    ops, outside, needed = [], set(), {}
    for index, (is_outside, picks) in enumerate(drawn):
        sources = [ops[pick % index] for pick in picks if index]
        ops.append(op := Op("toy", {"X": [source.writes[0] for source in sources]}, {"Out": f"t{index}"}))
        if is_outside:
            outside.add(op)
        # The most separate runs of groupable ops on a path that ends here. No two of them can share a group.
        needed[op] = max([not is_outside, *(needed[s] + (s in outside and not is_outside) for s in sources)])
    sequence = partition(ops, outside)
    groups = [item for item in sequence if isinstance(item, list)]
    order = [op for item in sequence for op in (item if isinstance(item, list) else [item])]
    assert sorted(order, key=ops.index) == ops
    assert {op for group in groups for op in group} == set(ops) - outside
    assert all(set(op.reads) <= {one.writes[0] for one in order[:index]} for index, op in enumerate(order))
    assert len(groups) == max(needed.values(), default=0)


def test_small_groups_fall_back(chain):
    graph = chain("tanh", "relu", "tanh", "exp")
    assert steps(graph, min_subgraph_size=4) == [("Engine", 4)]
    assert steps(graph, min_subgraph_size=5) == [("Host", 1)] * 4
    assert steps(graph, disable_ops=["relu"]) == [("Engine", 1), ("Host", 1), ("Engine", 2)]
    assert steps(graph, disable_ops=["relu"], min_subgraph_size=2) == [("Host", 1), ("Host", 1), ("Engine", 2)]


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"dtype": np.float64}, "has no float64 tensors"), ({"shape": [1] * 9}, "no tensors of more than 8 axes")],
)
def test_what_tensorrt_cannot_hold_falls_back_with_the_reason(chain, options, reason):
    graph = chain("relu", **options)
    with pytest.warns(trtx.FallbackWarning, match=rf"relu \(y\), because TensorRT .*{reason}"):
        model = trtx.compile(graph)
    assert not model.run({"x": -np.ones(graph.inputs["x"].shape)})["y"].any()


def test_fallback_error_refuses_before_any_build_and_on_a_cache_hit(chain):
    graph, lines = chain("tanh", "relu"), []
    for cache in (False, True):
        with pytest.raises(TrtxError, match=r"relu \(y\), because it is in disable_ops"):
            trtx.compile(graph, disable_ops=["relu"], fallback="error", cache=cache, progress=lines.append)
    assert lines == ["Converting 2 ops"] * 2
    trtx.compile(graph, disable_ops=["relu"])
    with pytest.raises(TrtxError, match="disable_ops"):
        trtx.compile(graph, disable_ops=["relu"], fallback="error")


def test_inner_ranges_are_derived_for_each_profile():
    ops = [
        Op("concat", {"X": ["x", "x"]}, {"Out": "twice"}),
        Op("tile", {"X": "twice"}, {"Out": "tiled"}, {"repeat_times": [3]}),
        Op("tanh", {"X": "tiled"}, {"Out": "y"}),
    ]
    graph = Graph({"x": TensorType(np.float32, [-1])}, ops, ["y"])
    model = trtx.compile(graph, shapes={"x": [((1,), (2,), (3,)), ((7,), (8,), (9,))]}, disable_ops=["tile"])
    assert model.program.engines[1].profiles == (
        {"tiled": Range((6,), (12,), (18,))},
        {"tiled": Range((42,), (48,), (54,))},
    )
    for size in (1, 9, 3, 7):
        x = {"x": np.linspace(-1, 1, size, dtype=np.float32)}
        np.testing.assert_allclose(model.run(x)["y"], trtx.reference(graph, x)["y"], atol=1e-6)
    with pytest.raises(TrtxError, match="'x' has the shape 5, and the model was built for 1:2:3 or 7:8:9"):
        model.run({"x": np.ones(5)})
