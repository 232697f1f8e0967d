"""A model for clients that cannot say all their shapes in advance."""

import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.graph import Graph
from trtx._ir.types import Shape, show_shape
from trtx._model.api import PathLike, compile
from trtx._model.declared import LackingShapes, complete_shapes, require_converters, stand_ins
from trtx._model.forks import give_locks
from trtx._model.inputs import check_names
from trtx._model.model import ClosedModel, Model
from trtx._model.planning import plan
from trtx._model.wider_ranges import exactly, wider_ranges, with_batches
from trtx._net import tf32
from trtx._plugins.devices import open_device
from trtx._plugins.registry import installed
from trtx._program.settings import Profile, Settings, given_profiles, unsized_inputs

_USUAL_BATCH = 8
"""The largest batch of an input with no range, if the client announces none. Most of PaddleX's models declare this."""
_MOST_GROWN = 4
"""Builds that are kept beside the first, where no single range can hold all the requests."""


class GrowingModel:
    """Answers every shape that the graph can run, and builds with room to spare for those outside its ranges.

    The ranges that the user or the model's folder gives are built at once, and that build stays. Threads may share the
    model: their calls overlap, and one that is in range never waits for another's wider build.

    Args:
        graph: The model.
        log: Is told of each build, and of ranges that cannot be used.
        shapes: As for `trtx.compile`, but any input may be left out.
        max_batch_size: The largest batch that the client announces. It counts where no range says otherwise.
        device, cache, precision, settings: As for `trtx.compile`.
    """

    def __init__(
        self,
        graph: Graph,
        log: logging.Logger,
        shapes: Any = None,
        *,
        max_batch_size: int | None = None,
        device: str | None = None,
        cache: bool | PathLike = True,
        precision: str = "fp32",
        **settings: Any,
    ) -> None:
        self.graph, self._log, self._max_batch_size = graph, log, max_batch_size
        self._device_name, self._cache, self._settings = device, cache, {"precision": precision, **settings}
        give_locks(self, GrowingModel._make_locks)
        self._first: list[Model] = []
        self._grown: list[Model] = []

        # What is wrong already is reported now, not at the first call.
        require_converters(graph, installed())
        precision = Settings.of(graph, shapes=stand_ins(graph), **self._settings).precision
        self.device = open_device(device)
        tf32.claim(precision, simulated=self.device.simulated)
        profiles = self._known_profiles(shapes, precision)
        self._ranges = profiles[-1]
        if not any(unsized_inputs(graph, profile) for profile in profiles):
            self._build_first(profiles)

    def _make_locks(self) -> None:
        self._building = threading.Lock()

    @property
    def latest(self) -> Model | None:
        """The latest build. One of wider ranges may replace and close it."""
        return next(reversed(self._first + self._grown), None)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        check_names(inputs, self.graph.inputs)
        shapes = {name: tuple(np.shape(array)) for name, array in inputs.items()}
        if (outputs := self._run_in_range(inputs, shapes)) is not None:
            return outputs
        self._check_ranks(shapes)
        with self._building:
            outputs = self._run_in_range(inputs, shapes)  # another thread may have built for it meanwhile
            return self._run_wider(inputs, shapes) if outputs is None else outputs

    def close(self) -> None:
        """Free the device's memory. A later call builds again."""
        with self._building:
            models, self._first, self._grown = self._first + self._grown, [], []
            for model in models:
                model.close()

    def _known_profiles(self, shapes: Any, precision: str) -> list[Profile]:
        try:
            profiles, declared = complete_shapes(self.graph, shapes, precision, self.device, installed(), self._cache)
        except LackingShapes as lacking:
            self._log.info("%s", " ".join([*lacking.notes, "No range is known, so the first request starts a build."]))
            return given_profiles(self.graph, shapes)
        if not declared:
            return profiles
        self._log.info("%s", declared)
        for note in declared.notes:
            self._log.warning("%s", note)
        if self._max_batch_size and not shapes and all(one.min == one.max for one in declared.ranges.values()):
            return [with_batches(declared.ranges, self.graph.inputs, self._max_batch_size)]
        return profiles

    def _build_first(self, profiles: list[Profile]) -> None:
        try:
            self._first = [self._build(profiles)]
            self._ranges = self._first[0].settings.profiles[-1]
        except TrtxError as error:
            if not self._are_to_blame(profiles):
                raise
            # Scripts give corners such as 50x50 to a model that needs multiples of 32, and Paddle lets them.
            self._log.warning("Building for the shapes that come, as the given ranges cannot be built: %s", error)
            self._ranges = {}

    def _are_to_blame(self, profiles: list[Profile]) -> bool:
        """Whether the model does not fit these ranges, or else builds for their optimal shapes alone."""
        try:
            with self.device.activate():
                plan(self.graph, Settings.of(self.graph, shapes=profiles, **self._settings))
        except TrtxError:
            return True
        optimal = exactly({name: range_.opt for name, range_ in profiles[-1].items()})
        with suppress(TrtxError):
            self._grown = [self._build([optimal])] if [optimal] != profiles else []
        return bool(self._grown)

    def _run_in_range(self, inputs: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, Any] | None:
        for model in self._first + self._grown:
            if any(_holds(profile, shapes) for profile in model.settings.profiles):
                try:
                    return model.run(inputs)
                except ClosedModel:
                    if model in self._first + self._grown:
                        raise
                    return self._run_in_range(inputs, shapes)  # another thread has just replaced that build
        return None

    def _check_ranks(self, shapes: Mapping[str, Shape]) -> None:
        for name, type_ in self.graph.inputs.items():
            if len(shapes[name]) != type_.ndim:
                raise TrtxError(
                    f"Input {name!r} has the shape {show_shape(shapes[name])}, but the model takes {type_}. "
                    "Reshape the array."
                )

    def _run_wider(self, inputs: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, Any]:
        """A new build is kept only once it has answered, so that one odd request spoils no later ones."""
        if any(0 in shape for shape in shapes.values()):  # a range from 0 would send ops to the host for good
            with self._build([exactly(shapes)]) as model:
                return model.run(inputs)
        model = self._build_widest(shapes)
        outputs = model.run(inputs)
        (self._ranges,) = model.settings.profiles
        kept = [old for old in self._grown if not _covers(self._ranges, old.settings.profiles[0])]
        before, self._grown = self._grown, [*kept, model][-_MOST_GROWN:]
        for old in before:
            if old not in self._grown:
                old.close()
        return outputs

    def _build_widest(self, shapes: Mapping[str, Shape]) -> Model:
        """For the first ranges that can be built without sending more ops to the host, or else the very shapes."""
        *wide, exact = wider_ranges(self._ranges, shapes, self.graph.inputs, self._max_batch_size or _USUAL_BATCH)
        # Planning the very shapes comes first, so that a request which the model cannot run raises before any build.
        allowed = max(self._host_ops(exact), len(self.latest.program.fallbacks) if self.latest else 0)
        for ranges in wide:
            with suppress(TrtxError):
                if self._host_ops(ranges) <= allowed:
                    return self._build([ranges])
        return self._build([exact])

    def _host_ops(self, ranges: Profile) -> int:
        with self.device.activate():
            return len(plan(self.graph, Settings.of(self.graph, shapes=ranges, **self._settings)).fallbacks)

    def _build(self, profiles: list[Profile]) -> Model:
        ranges = (", ".join(f"{name}={range_}" for name, range_ in profile.items()) for profile in profiles)
        self._log.info("Building for %s, or taking that from the cache.", " and ".join(ranges) or "the model's shapes")
        return compile(self.graph, shapes=profiles, device=self._device_name, cache=self._cache, **self._settings)


def _holds(profile: Profile, shapes: Mapping[str, Shape]) -> bool:
    return all(profile[name].holds(shape) for name, shape in shapes.items())


def _covers(wide: Profile, narrow: Profile) -> bool:
    return all(wide[name].holds(range_.min) and wide[name].holds(range_.max) for name, range_ in narrow.items())
