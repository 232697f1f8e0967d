import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError
from trtx.ext import Settings, Weighted, graph_after, installed


def run(type_, shapes, dtype="float32", **attrs):
    rng = np.random.default_rng(0)
    data = {name: rng.integers(-5, 6, shape).astype(dtype) for name, shape in zip("XYZ", shapes, strict=False)}
    op = Op(type_, {"Operands": [*data]} if type_ == "einsum" else {name: name for name in data}, {"Out": "y"}, attrs)
    graph = Graph({name: TensorType(x.dtype, x.shape) for name, x in data.items()}, [op], ["y"])
    result = trtx.compile(graph, precision="fp32", device="simulator", fallback="error").run(data)["y"]
    np.testing.assert_array_equal(result, trtx.reference(graph, data)["y"], strict=True)
    return [*data.values()], result


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ba", [(2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("i,j", [(2,), (3,)]),
        ("Ab,ba", [(2, 3), (3, 4)]),
        ("ij,jk->ik", [(2, 1), (4, 5)]),
        ("...ij, j...->i...", [(2, 1, 3, 4), (4, 5)]),
        ("ij,jk,ki->j", [(2, 3), (3, 4), (4, 2)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum_equals_numpy(equation, shapes, dtype):
    operands, result = run("einsum", shapes, dtype, equation=equation)
    np.testing.assert_array_equal(result, np.einsum(equation, *operands), strict=True)


@pytest.mark.parametrize("type_", ["matmul", "matmul_v2"])
@pytest.mark.parametrize("shape", [(3, 5), (3,)])
def test_a_product_with_constant_weights_has_a_filter_after_the_rewrites(type_, shape):
    rng = np.random.default_rng(0)
    data, weights = {"x": rng.random((1, 3, 4), np.float32)}, {"w": rng.random(shape, np.float32)}
    ops = [
        Op("transpose2", {"X": "x"}, {"Out": "t"}, {"axis": [0, 2, 1]}),
        Op(type_, {"X": "t", "Y": "w"}, {"Out": "y"}),
    ]
    graph = Graph({"x": TensorType(np.float32, (1, 3, 4))}, ops, ["y"], weights)
    after = graph_after("rewrite", graph, Settings.of(graph, precision="fp32"))
    (product,) = (op for op in after.ops if op.type == type_)
    assert installed().ask(product, installed().trait(product, Weighted).read, lambda name: after.values[name].type)
    result = trtx.compile(graph, precision="fp32", device="simulator", fallback="error").run(data)["y"]
    np.testing.assert_allclose(result, trtx.reference(graph, data)["y"], rtol=1e-5)


def test_only_the_old_matmul_transposes_a_vector():
    (x, y), outer = run("matmul", [(3,), (1, 4)], transpose_X=True)
    np.testing.assert_array_equal(outer, np.outer(x, y))
    (x, y), inner = run("matmul_v2", [(3,), (3, 4)], trans_x=True)
    np.testing.assert_array_equal(inner, x @ y)


@pytest.mark.parametrize(
    ("type_", "shapes", "attrs", "message"),
    [
        ("matmul_v2", [(2, 3), (4, 2)], {}, "differ: 3 and 4"),
        ("bmm", [(1, 2, 3), (2, 3, 2)], {}, "same first size"),
        ("mul", [(2, 3), (3, 2)], {"x_num_col_dims": 2}, "cannot be split"),
        ("einsum", [(2, 3)], {"equation": "ij,jk"}, "no equation of 1 operands"),
        ("einsum", [(2, 3)], {"equation": "i->i"}, "rank 2"),
        ("einsum", [(2, 3)], {"equation": "ij->k"}, "label of the result"),
        ("einsum", [(2, 3)], {"equation": "ii->i"}, "differ in size"),
    ],
)
def test_invalid_products_name_the_cause(type_, shapes, attrs, message):
    with pytest.raises(TrtxError, match=message):
        run(type_, shapes, **attrs)
