"""Takes the peer's ONNX model to fp16, by each of the recipes."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnxslim
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from workloads import Recipe

from trtx import Array


def slimmed(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int | str]]) -> onnx.ModelProto:
    """With its shapes fixed and its constants folded, which comes before any narrowing."""
    for value in model.graph.input:
        for dimension, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            setattr(dimension, "dim_param" if isinstance(size, str) else "dim_value", size)
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return onnxslim.slim(model)


def narrowed(slim: onnx.ModelProto, recipe: Recipe) -> onnx.ModelProto:
    """Inputs and outputs keep their types."""
    if recipe.fp32_share == 1:
        return slim
    model = onnx.load_from_string(slim.SerializeToString())
    nodes, weights = model.graph.node, {tensor.name: tensor for tensor in model.graph.initializer}
    for number, node in enumerate(nodes):
        node.name = f"{node.op_type}.{number}"
    wide = round(len(nodes) * recipe.fp32_share)
    for node in nodes[wide:] if recipe.balanced else ():
        if node.op_type == "Conv" and (tensor := weights.get(node.input[1])):
            tensor.CopyFrom(numpy_helper.from_array(balanced(numpy_helper.to_array(tensor)), tensor.name))
    narrow = convert_float_to_float16(
        model,
        keep_io_types=True,
        op_block_list=["Range"],
        node_block_list=[node.name for node in nodes[:wide]],
        force_fp16_initializers=not wide,
    )
    OnnxModel(narrow).topological_sort()  # the conversion appends its casts, wherever they belong
    _join_wide_nodes(narrow.graph)
    return onnxslim.slim(narrow)


def balanced(filters: Array) -> Array:
    """Rounded to fp16 from the largest weight down, each taking on the error so far, so that a filter keeps its sum."""
    flat = filters.reshape(len(filters), -1).astype(np.float64)
    rows, carried = np.arange(len(flat)), np.zeros(len(flat))
    for columns in np.argsort(-np.abs(flat), axis=1).T:
        wanted = flat[rows, columns] + carried
        flat[rows, columns] = wanted.astype(np.float16)
        carried = wanted - flat[rows, columns]
    return flat.reshape(filters.shape).astype(np.float32)


def _join_wide_nodes(graph: onnx.GraphProto) -> None:
    """The conversion casts to fp16 and back between two nodes that both stay in fp32."""

    def casts_to(dtype: int) -> dict[str, str]:
        casts = (node for node in graph.node if node.op_type == "Cast")
        return {node.output[0]: node.input[0] for node in casts if onnx.helper.get_node_attr_value(node, "to") == dtype}

    down, up = casts_to(onnx.TensorProto.FLOAT16), casts_to(onnx.TensorProto.FLOAT)
    values = (*graph.input, *graph.value_info)
    wide = {value.name for value in values if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    sources = {name: down[middle] for name, middle in up.items() if down.get(middle) in wide}
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
