"""The `rnn` op in NumPy."""

import numpy as np

from trtx import Array
from trtx_rnn.structure import TOO_LONG, Cell, layers


def rnn_reference(
    input: Array,
    pre_state: list[Array],
    weight_list: list[Array],
    sequence_length: Array | None = None,
    *,
    mode: str = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    input_size: int = 10,
    hidden_size: int = 100,
    dropout_prob: float = 0.0,
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Array, list[Array]]:
    """Time comes first. Past its length, a sequence gives zeros and keeps its state. Nothing is ever dropped out."""
    x, weights = input.astype(np.float64), [weight.astype(np.float64) for weight in weight_list]
    stack = layers(x, pre_state, weights, mode=mode, num_layers=num_layers, is_bidirec=is_bidirec, hidden=hidden_size)
    lengths = np.full(x.shape[1], len(x)) if sequence_length is None else sequence_length
    if (lengths > len(x)).any():
        raise ValueError(TOO_LONG)
    valid = np.arange(len(x))[:, None, None] < lengths.reshape(x.shape[1], 1)
    finals: list[list[Array]] = []
    for cells in stack:
        y = np.zeros((*x.shape[:2], len(cells), hidden_size))
        for direction, cell in enumerate(cells):
            projected = x @ cell.input_weights.T + cell.input_bias
            states = [state[len(finals)] for state in pre_state]
            for time in range(len(x))[:: -1 if direction else 1]:
                stepped = _step(mode, cell, projected[time], states)
                states = [np.where(valid[time], new, old) for new, old in zip(stepped, states, strict=True)]
                y[time, :, direction] = np.where(valid[time], stepped[0], 0)
            finals.append(states)
        x = y.reshape(*x.shape[:2], len(cells) * hidden_size)
    return x.astype(input.dtype), [np.stack(state).astype(input.dtype) for state in zip(*finals, strict=True)]


def _step(mode: str, cell: Cell[Array], projected: Array, states: list[Array]) -> list[Array]:
    recurrent = states[0] @ cell.hidden_weights.T + cell.hidden_bias
    total = projected + recurrent
    if mode == "LSTM":
        write, keep, candidate, read = np.split(total, 4, -1)
        memory = _sigmoid(keep) * states[1] + _sigmoid(write) * np.tanh(candidate)
        return [_sigmoid(read) * np.tanh(memory), memory]
    if mode == "GRU":
        reset, keep, _ = np.split(_sigmoid(total), 3, -1)
        candidate = np.tanh(np.split(projected, 3, -1)[2] + reset * np.split(recurrent, 3, -1)[2])
        return [keep * states[0] + (1 - keep) * candidate]
    return [np.tanh(total) if mode == "RNN_TANH" else np.maximum(total, 0)]


def _sigmoid(x: Array) -> Array:
    y: Array = 0.5 + 0.5 * np.tanh(x / 2)
    return y
