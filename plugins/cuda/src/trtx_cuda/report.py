"""The words that a stage writes for the host beside its tensors."""

from collections.abc import Sequence

from trtx import Array
from trtx.ext import Status, raise_faults
from trtx_cuda.memory import ALIGNMENT

FIRST_WORD = "trtx.report"
"""Among the addresses of a stage, that of its report."""


class Report:
    """An int32 for each step with a status, and then the counts of each `counting` one. Each aligns as a binding."""

    def __init__(self, statuses: Sequence[Status], counting: Sequence[int]) -> None:
        self.statuses = statuses
        self.count_offsets = {index: at * ALIGNMENT for at, index in enumerate(counting, len(statuses))}
        """By the step's place in its stage."""
        self.nbytes = (len(statuses) + len(counting)) * ALIGNMENT

    def addresses(self, start: int) -> dict[str, int]:
        return {FIRST_WORD: start, **{status.name: start + at * ALIGNMENT for at, status in enumerate(self.statuses)}}

    def words(self, raw: Array) -> memoryview:
        """A view of the words in a copy of the report, which may be made before that copy has arrived."""
        return raw.data[: self.nbytes].cast("i")

    def counts(self, words: memoryview, index: int) -> memoryview:
        return words[self.count_offsets[index] // 4 :][: ALIGNMENT // 4]

    def check(self, words: memoryview) -> None:
        if any(words := words[:: ALIGNMENT // 4]):
            raise_faults(zip(self.statuses, words, strict=False))
