"""Turns each layer of an LSTM into a matrix product and one kernel. A TensorRT loop costs kernels at each step."""

import numpy as np

from trtx import Op
from trtx.ext import Editor, rewrite
from trtx_kernels._lstm import MAX_HIDDEN


@rewrite("rnn")
def lstm_as_kernels(editor: Editor, op: Op) -> str | None:
    attrs = editor.attrs(op)
    values = [editor.constant(name) for name in op.inputs["WeightList"]]
    weights = [value.astype(np.float64) for value in values if value is not None]
    if not editor.use_kernels or attrs["mode"] != "LSTM":
        return None
    if attrs["hidden_size"] > MAX_HIDDEN or len(weights) < len(values):
        return f"The kernel takes constant weights, and at most {MAX_HIDDEN} hidden units."
    layers, directions = attrs["num_layers"], 1 + attrs["is_bidirec"]
    firsts = zip(("FirstH", "FirstC"), op.inputs["PreState"], strict=True)
    shared = {slot: [name] for slot, name in firsts if not _is_zero(editor, name)}
    shared["SequenceLength"] = list(op.inputs.get("SequenceLength", ()))
    # The list holds every cell's two matrices, and then every cell's two biases.
    matrices, biases = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    x, calls = editor[op.inputs["Input"][0]], []
    for layer in range(layers):
        cells = range(2 * layer * directions, 2 * (layer + 1) * directions, 2)
        inputs = {
            "Gates": editor.call("matmul_v2", {"X": x, "Y": np.concatenate([matrices[cell] for cell in cells]).T})[
                "Out"
            ],
            "Weight": np.stack([matrices[cell + 1].T for cell in cells]),
            "Bias": np.stack([biases[cell] + biases[cell + 1] for cell in cells]),
        }
        calls.append(editor.call("trtx_lstm", {**inputs, **shared}, first_state=layer * directions))
        x = calls[-1]["Out"]
    results = dict.fromkeys(op.outputs.get("Out", ()), x)
    for slot, name in zip(("LastH", "LastC"), op.outputs.get("State", ()), strict=False):
        if editor.needed(name):
            results[name] = editor.call("concat", {"X": [call[slot] for call in calls]}, axis=0)["Out"]
    return editor.build([op], results)


def _is_zero(editor: Editor, name: str) -> bool:
    """True of a constant, and of a tensor that is filled with zeros to fit the batch."""
    value = editor.constant(name)
    if fill := editor.producer(name, "fill_constant", "fill_constant_batch_size_like"):
        attrs = editor.attrs(fill)
        return "ValueTensor" not in fill.inputs and float(attrs.get("str_value") or attrs["value"]) == 0
    return value is not None and not value.any()
