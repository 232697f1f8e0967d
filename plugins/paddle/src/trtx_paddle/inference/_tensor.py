"""Handles of a predictor's inputs and outputs."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, TrtxError
from trtx_paddle.inference._enums import DataType
from trtx_paddle.inference._paddle_only import refused
from trtx_paddle.inference._threads import Callers


class Tensor:
    """Each thread sees a value of its own."""

    def __init__(self, name: str, dtype: np.dtype[Any], callers: Callers, *, is_input: bool) -> None:
        self._name, self._dtype, self._callers, self._is_input = name, dtype, callers, is_input
        self._local = threading.local()

    def name(self) -> str:
        return self._name

    def reshape(self, shape: Sequence[int]) -> None:
        """Only `shape()` shows it: as in Paddle, data brings its own shape."""
        if self._is_input:
            self._local.shape = list(shape)

    def copy_from_cpu(self, data: Array) -> None:
        if not isinstance(data, np.ndarray):
            raise TypeError(f"copy_from_cpu takes a NumPy array, not {type(data).__name__}.")
        self.share_external_data(np.array(data, order="C"))

    def share_external_data(self, data: Any) -> None:
        """Use an array without copying it, be it on the host or on the GPU."""
        if not self._is_input:
            raise TrtxError(f"{self._name!r} is an output. Give data to a handle from get_input_handle.")
        self._callers.give(self._name, data)
        self._local.shape = None

    def copy_to_cpu(self) -> Array:
        if (value := self._get()) is None:
            kind, call = ("Input", "copy_from_cpu on its handle") if self._is_input else ("Output", "run()")
            raise TrtxError(f"{kind} {self._name!r} has no data in this thread. Call {call} first.")
        return np.asarray(value).copy()

    def shape(self) -> list[int]:
        if (reshaped := getattr(self._local, "shape", None)) is not None:
            return list(reshaped)
        value = self._get()
        return [0] if value is None else list(np.shape(value))

    def type(self) -> DataType:
        """An input's type in the model. An output's is known once it has been computed, and FLOAT32 before."""
        value = None if self._is_input else self._get()
        return DataType[(self._dtype if value is None else value.dtype).name.upper()]

    def lod(self) -> list[list[int]]:
        return []

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        if len(lod):
            raise TrtxError("trtx has no LoD tensors. Export the model with padded inputs.")

    share_external_data_by_ptr_name = refused("trtx reads no other process's memory. Use share_external_data.")

    def _get(self) -> Any:
        caller = self._callers.current
        if self._is_input:
            return caller.inputs[self._name].data if self._name in caller.inputs else None
        return caller.outputs.get(self._name)
