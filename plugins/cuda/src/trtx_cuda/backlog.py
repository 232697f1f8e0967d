"""Calls that returned without waiting for the GPU: the arrays that they still use, and the faults that they find."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence

import pycuda.driver as pycuda

from trtx import Array, TrtxError
from trtx.ext import Overflow
from trtx_cuda.driver import Gpu
from trtx_cuda.memory import Block
from trtx_cuda.report import Report
from trtx_cuda.streams import Event, Stream

_REPORTS_PER_BLOCK = 64
# A caller that runs further ahead of the GPU than this has to wait, or the arrays that it dropped would pile up.
_HELD_BYTES = 1 << 30


class Verdict:
    """Whether one such call passed its checks. Its model and its results may both ask, from any thread."""

    def __init__(self, event: Event, report: tuple[Report, Array] | None, overflowed: threading.Event) -> None:
        self.event, self._report, self._overflowed = event, report, overflowed
        self.fault: TrtxError | None = None
        self.told = False
        self._known = False
        self._lock = threading.Lock()

    @property
    def passed(self) -> bool:
        """True only once that is known."""
        return not self._report and not self.fault

    def wait(self) -> None:
        with self._lock:
            if self._known:
                return
            self.event.wait()
            if self._report:
                report, raw = self._report
                try:
                    report.check(report.words(raw))
                except TrtxError as fault:
                    self.fault = fault.with_traceback(None)
                    if isinstance(fault, Overflow):
                        self._overflowed.set()
            self._report, self._known = None, True


def raise_earlier(verdicts: Iterable[Verdict]) -> None:
    """Wait for these calls, and raise one error for all that failed."""
    faults = []
    for verdict in verdicts:
        verdict.wait()
        if verdict.fault:
            faults.append(verdict.fault)
            verdict.told = True
    if not faults:
        return
    calls = "An earlier call" if len(faults) == 1 else f"{len(faults)} earlier calls"
    causes = "; ".join(dict.fromkeys(str(fault).removesuffix(".") for fault in faults))
    message = f"{calls}, which did not wait for the GPU, failed and gave wrong outputs: {causes}."
    if any(isinstance(fault, Overflow) for fault in faults):
        overflow = Overflow(f"{message} Repeat what failed: calls with a stream are answered in fp32 from now on.")
        overflow.earlier = True
        raise overflow
    raise TrtxError(message)


class Backlog:
    """The unfinished calls on one stream, oldest first. Their reports take up to `report_bytes` each.

    Only the lane's call adds to it, but any thread may settle it.
    """

    def __init__(self, gpu: Gpu, stream: Stream, report_bytes: int, overflowed: threading.Event) -> None:
        self._gpu, self._stream, self._report_bytes = gpu, stream, report_bytes
        self.calls: deque[tuple[Verdict, Array | None, Sequence[object], int]] = deque()
        self._overflowed, self._lock = overflowed, threading.Lock()
        self._held_bytes = 0
        self._blocks: list[Block] = []
        self._free: list[Array] = []

    def add(self, unread: tuple[Report, int] | None, held: Sequence[object], held_bytes: int) -> Verdict:
        """End a call here. `unread` is its report and that one's address, and `held` is kept until it has finished."""
        report = raw = None
        if unread:
            raw = self._room()
            report = unread[0], raw
            pycuda.memcpy_dtoh_async(raw[: unread[0].nbytes], unread[1], self._stream.raw)
        verdict = Verdict(Event().record(self._stream.handle), report, self._overflowed)
        with self._lock:
            self.calls.append((verdict, raw, held, held_bytes))
            self._held_bytes += held_bytes
        return verdict

    def wait(self) -> None:
        with self._lock:
            latest = self.calls[-1][0] if self.calls else None
        if latest:
            latest.wait()

    def settle(self) -> None:
        raise_earlier(self.take_untold())

    def take_untold(self) -> list[Verdict]:
        """Let go of the calls that have finished, and give those whose fault, if any, nobody has been told."""
        finished = []
        with self._lock:
            while self.calls:
                verdict, raw, _, held_bytes = self.calls[0]
                if self._held_bytes - held_bytes <= _HELD_BYTES and not verdict.event.has_passed():
                    break
                verdict.wait()
                self.calls.popleft()
                self._held_bytes -= held_bytes
                self._free += [] if raw is None else [raw]
                finished.append(verdict)
        return [verdict for verdict in finished if not verdict.told]

    def _room(self) -> Array:
        if not self._free:  # many at once, since pinning memory is slow
            self._blocks.append(Block(self._gpu, _REPORTS_PER_BLOCK * self._report_bytes, pinned=True))
            self._free += list(self._blocks[-1].bytes.reshape(_REPORTS_PER_BLOCK, -1))
        return self._free.pop()

    def close(self) -> None:
        """After the stream has been waited for."""
        try:
            self.settle()
        finally:
            with self._lock:
                self.calls.clear()
            self._free.clear()
            self._blocks.clear()
