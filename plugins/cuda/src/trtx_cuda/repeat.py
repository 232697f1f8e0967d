"""A call from NumPy to NumPy once more, with other values of the same shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtx import Array
from trtx_cuda.session import Call, Session
from trtx_cuda.stage import Stage


class Repeat:
    """Skips the placing of tensors, which takes a tenth of a small model's call. Any other call may move them."""

    def __init__(self, session: Session, call: Call, stage: Stage, inputs: Mapping[str, Array]) -> None:
        self._session, self._call, self._stage = session, call, stage
        self._shapes = {name: array.shape for name, array in inputs.items()}
        self._uploads = [(name, session.dtype(call, name)) for name in stage.inputs if name in inputs]

    @classmethod
    def of(cls, session: Session, call: Call, inputs: Mapping[str, Array]) -> "Repeat | None":
        """None unless one stage gives all the outputs, in sizes that the inputs' shapes decide."""
        stage = call.work[0] if len(call.work) == 1 else None
        if not isinstance(stage, Stage) or stage.counted or stage.statuses:
            return None
        if stage.shapes.keys() >= set(session.program.outputs):
            return cls(session, call, stage, inputs)
        return None

    def fits(self, inputs: Mapping[str, Any], profile: int) -> bool:
        shapes = {name: array.shape for name, array in inputs.items() if isinstance(array, np.ndarray)}
        return shapes == self._shapes and profile == self._call.profile

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        session, call = self._session, self._call
        with session.gpu:
            try:
                for name, dtype in self._uploads:
                    session.transfers.upload(name, np.asarray(inputs[name], dtype, order="C"), call.addresses[name])
                self._stage.launch(call.addresses, call.scratch, session.stream)
                return {name: session.download(call, name) for name in session.program.outputs}
            finally:
                session.stream.raw.synchronize()
