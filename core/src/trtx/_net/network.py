"""A TensorRT network definition, with the memory that it points into."""

from typing import Any

from trtx._errors import TrtxError
from trtx._ir.types import Array
from trtx._net.tensorrt import logged_errors, logger, trt
from trtx._net.tf32 import making_builder


class Network:
    """`raw` is the strongly typed `INetworkDefinition`. It is valid for as long as this object lives.

    A trial is only looked at, and never built or run.
    """

    def __init__(self, *, is_trial: bool = False) -> None:
        self.is_trial = is_trial
        self.misfits: list[float] = []
        """In a trial, the largest magnitude of each constant that fp16 cannot hold."""
        with logged_errors() as errors, making_builder():
            try:
                self.builder: Any = trt.Builder(logger())
            except TypeError as error:  # how the bindings report a null builder
                raise TrtxError(f"TensorRT cannot start: {' '.join(errors)} See `trtx doctor`.") from error
        self.raw: Any = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        self.arrays: list[Array] = []
        self.requirements: list[str] = []
        self.faults: list[tuple[str, Any]] = []
        """For each `net.check`, its message and the `Tensor` that is true where it fails."""
        self.shared: dict[object, Any] = {}
        """Constants, casts and shapes that exist already, so that each is added once."""
