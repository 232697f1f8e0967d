"""How the `rnn` op arranges its weights and states."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from trtx import Array, Tensor
from trtx.ext import Magnitude

TOO_LONG = "a SequenceLength is more than the number of steps"
GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
T = TypeVar("T", Array, Tensor)
W = TypeVar("W", Array, Tensor, Magnitude)


class Cell(Generic[W]):
    """One direction of one layer. The list holds every cell's two matrices, and then every cell's two biases."""

    def __init__(self, weight_list: Sequence[W], index: int) -> None:
        biases = len(weight_list) // 2 + 2 * index
        self.input_weights: W = weight_list[2 * index]
        self.hidden_weights: W = weight_list[2 * index + 1]
        self.input_bias: W = weight_list[biases]
        self.hidden_bias: W = weight_list[biases + 1]


def layers(
    x: T, pre_state: Sequence[T], weight_list: Sequence[T], *, mode: str, num_layers: int, is_bidirec: bool, hidden: int
) -> list[list[Cell[T]]]:
    """The cells by layer and direction, checked."""
    if mode not in GATES:
        raise ValueError(f"mode is {mode!r}, not one of {', '.join(GATES)}")
    if x.ndim != 3:
        raise ValueError(f"the input must be [time, batch, features], but has rank {x.ndim}")
    directions, states = 1 + is_bidirec, 2 if mode == "LSTM" else 1
    count, gates = num_layers * directions, GATES[mode] * hidden
    if len(weight_list) != 4 * count or len(pre_state) != states or count < 1:
        raise ValueError(f"{num_layers} layers of {mode} take {4 * count} tensors in WeightList, {states} in PreState")
    for state in pre_state:
        _check("PreState", state.shape, (count, x.shape[1], hidden))
    cells = [Cell(weight_list, index) for index in range(count)]
    for index, cell in enumerate(cells):
        features = x.shape[2] if index < directions else directions * hidden
        _check("an input matrix", cell.input_weights.shape, (gates, features))
        _check("a hidden matrix", cell.hidden_weights.shape, (gates, hidden))
        for bias in (cell.input_bias, cell.hidden_bias):
            _check("a bias", bias.shape, (gates,))
    return [cells[start : start + directions] for start in range(0, count, directions)]


def _check(what: str, shape: Sequence[int], wanted: Sequence[int]) -> None:
    if len(shape) != len(wanted) or any(a != b and -1 not in (a, b) for a, b in zip(shape, wanted, strict=True)):
        raise ValueError(f"{what} has the shape {list(shape)}, but must have {list(wanted)}")
