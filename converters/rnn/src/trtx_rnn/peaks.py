"""How large the results of the `rnn` op can be."""

import math

import numpy as np

from trtx.ext import Magnitude
from trtx_rnn.structure import Cell

_SAFE_SUM = 60000.0  # fp16's largest number, less some room for rounding


def rnn_peak(
    input: Magnitude,
    pre_state: list[Magnitude],
    weight_list: list[Magnitude],
    sequence_length: Magnitude | None,
    *,
    mode: str,
    is_bidirec: bool,
) -> tuple[float, float]:
    """No bound is promised if a gate's sum can leave fp16. The loop then gives NaN, so its results must be checked."""
    hidden = max(pre_state[0], 1.0)
    out = hidden if mode == "GRU" else 1.0
    cells = [Cell(weight_list, index) for index in range(len(weight_list) // 4)]
    sums = (_largest_sum(cell, input if index <= is_bidirec else out, hidden) for index, cell in enumerate(cells))
    if mode == "RNN_RELU" or not all(one <= _SAFE_SUM for one in sums):
        return math.inf, math.inf
    if mode != "LSTM":
        return out, hidden
    steps = input.type.shape[0]  # a cell's memory grows by at most 1 at each step
    return out, max(hidden, pre_state[1] + (steps if steps >= 0 else math.inf))


def _largest_sum(cell: Cell[Magnitude], x: float, hidden: float) -> float:
    return _gain(cell.input_weights) * x + cell.input_bias + _gain(cell.hidden_weights) * hidden + cell.hidden_bias


def _gain(matrix: Magnitude) -> float:
    if matrix.type.value is not None:
        return float(np.abs(matrix.type.value).sum(-1, np.float64).max(initial=0))
    columns = matrix.type.shape[-1]
    return matrix * columns if columns >= 0 else math.inf
