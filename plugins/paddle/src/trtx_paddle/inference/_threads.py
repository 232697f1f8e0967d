"""Keeps apart the inputs and outputs of the threads that share a predictor."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trtx import TrtxError


class Caller:
    """What one thread has given and been given."""

    def __init__(self) -> None:
        self.inputs: dict[str, _Input] = {}
        self.outputs: Mapping[str, Any] = {}


@dataclass(eq=False)
class _Input:
    data: Any
    run_by_giver: bool = False
    run_by_another: Caller | None = None


@dataclass(frozen=True)
class Request:
    """The inputs of one run, and the other threads that get its outputs if they have set nothing newer by then."""

    arrays: Mapping[str, Any]
    givers: Mapping[Caller, Mapping[str, _Input]] = field(default_factory=dict)


class Callers:
    """A thread reads only its own inputs, and the outputs of a run that it made or gave the inputs for.

    It may run an input that it has not set, if that was clearly handed over: one thread alone has ever set that input,
    and has not run this value itself.
    """

    def __init__(self, input_names: Iterable[str]) -> None:
        self._names = tuple(input_names)
        self._local = threading.local()  # unlike a Thread object, this is not reused for a later thread made in C
        self._lock = threading.Lock()
        self._only_giver: dict[str, Caller | None] = {}

    @property
    def current(self) -> Caller:
        if not hasattr(self._local, "caller"):
            self._local.caller = Caller()
        caller: Caller = self._local.caller
        return caller

    def give(self, name: str, data: Any) -> None:
        caller = self.current
        with self._lock:
            caller.inputs[name] = _Input(data)
            if self._only_giver.setdefault(name, caller) is not caller:
                self._only_giver[name] = None

    def take(self) -> Request:
        """The inputs for this thread to run."""
        caller = self.current
        with self._lock:
            givers = {name: caller if name in caller.inputs else self._giver(name, caller) for name in self._names}
            for name, giver in givers.items():
                if giver is caller:
                    giver.inputs[name].run_by_giver = True
                else:
                    giver.inputs[name].run_by_another, giver.outputs = caller, {}
            arrays = {name: giver.inputs[name].data for name, giver in givers.items()}
            # A thread with inputs of its own only borrows constants, so the request is not that of their giver.
            return Request(arrays, {} if caller.inputs else {giver: dict(giver.inputs) for giver in givers.values()})

    def answer(self, request: Request, outputs: Mapping[str, Any]) -> None:
        self.current.outputs = outputs
        with self._lock:
            for giver, given in request.givers.items():
                if giver.inputs == given:
                    giver.outputs = outputs

    def _giver(self, name: str, taker: Caller) -> Caller:
        if name not in self._only_giver:
            raise TrtxError(f"Input {name!r} has no data. Call copy_from_cpu on its handle first.")
        if giver := self._only_giver[name]:
            given = giver.inputs[name]
            is_constant = bool(taker.inputs) and taker.inputs.keys().isdisjoint(giver.inputs)
            is_handed_over = not taker.inputs and given.run_by_another in (None, taker)
            if not given.run_by_giver and (is_constant or is_handed_over):
                return giver
        raise TrtxError(
            f"Input {name!r} has no data in this thread, and what other threads have set is theirs. "
            "Call copy_from_cpu on its handle in this thread first."
        )
