"""The words that a stage writes for the host beside its tensors."""

from collections.abc import Sequence

from trtx import Array
from trtx.ext import Status, raise_faults
from trtx_cuda.memory import ALIGNMENT


class Report:
    """One int32 for each step with a status, and then one for a count of rows. Each is aligned as a binding."""

    def __init__(self, statuses: Sequence[Status], *, counted: bool) -> None:
        self.statuses = statuses
        self.count_offset = len(statuses) * ALIGNMENT
        self.nbytes = self.count_offset + counted * ALIGNMENT

    def addresses(self, start: int) -> dict[str, int]:
        return {status.name: start + at * ALIGNMENT for at, status in enumerate(self.statuses)}

    def words(self, raw: Array) -> memoryview:
        """A view of the words in a copy of the report, which may be made before that copy has arrived."""
        return raw.data[: self.nbytes].cast("i")[:: ALIGNMENT // 4]

    def check(self, words: memoryview) -> None:
        if any(words):
            raise_faults(zip(self.statuses, words, strict=False))
