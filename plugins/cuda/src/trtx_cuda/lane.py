"""What one call at a time owns, and the one path that every call takes through a program's steps."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pycuda.driver as pycuda

from trtx import Array
from trtx.ext import BranchStep, HostStep, LoopStep, evaluate
from trtx_cuda.arrays import DeviceArray
from trtx_cuda.backlog import Backlog, raise_earlier
from trtx_cuda.call import Call, check_target
from trtx_cuda.capture import stream_for_graphs
from trtx_cuda.control import ControlRunner
from trtx_cuda.loaded import Loaded
from trtx_cuda.memory import ALIGNMENT, Block
from trtx_cuda.placement import Placement, UncapturedError
from trtx_cuda.pools import DevicePool
from trtx_cuda.shape_memory import Account
from trtx_cuda.stage import Stage
from trtx_cuda.stages import Stages
from trtx_cuda.steering import steer
from trtx_cuda.streams import Event
from trtx_cuda.transfer import Copy, Transfers

Work = Placement | HostStep | ControlRunner
"""One part of a call: a stage, an op on the host, or a loop or a branch that the host steers."""
_SECONDS_OF_SPINNING = 2e-3  # after that, the shortest sleep adds little to the wait


class Lane:
    """A stream, with its contexts, buffers and graphs. Its calls run in order, so they can all use the same memory.

    Every method needs the GPU to be current.
    """

    def __init__(self, loaded: Loaded, account: Account, stop: Block | None = None) -> None:
        self.loaded, self._account = loaded, account
        if loaded.has_loops and not stop:
            stop = Block(loaded.gpu, ALIGNMENT, pinned=True)
            stop.bytes[:] = 0
        self.stop = stop
        """A flag in pinned memory, which ends the loops that this lane and its bodies run while it is set."""
        self.stream = stream_for_graphs(loaded.gpu, has_engines=bool(loaded.program.engines))
        self.last_stream: int | None = None
        """The caller's stream that it last queued a call for."""
        self._controls = {
            index: ControlRunner(step, loaded, [Lane(body, account, stop) for body in loaded.bodies[index]], stop)
            for index, step in enumerate(loaded.program.steps)
            if isinstance(step, LoopStep | BranchStep)
        }
        self.stages = Stages(loaded, self.stream, account, self._controls)
        self.transfers = Transfers(loaded.gpu, self.stream)
        self._pool = DevicePool(loaded.gpu, self.stream)
        self.backlog = Backlog(loaded.gpu, self.stream, loaded.status_words * ALIGNMENT, loaded.overflowed)
        self._event = Event()

    def with_bodies(self) -> list["Lane"]:
        """Itself, and the lanes of its loops and branches."""
        return [
            self,
            *(one for runner in self._controls.values() for lane in runner.lanes for one in lane.with_bodies()),
        ]

    @property
    def nbytes(self) -> int:
        """Of its tensors and scratch on the GPU."""
        return sum(block.nbytes for lane in self.with_bodies() for block in lane.stages.buffers.blocks)

    def make_contexts(self) -> None:
        """Ahead of the first call, since TensorRT-RTX compiles or loads an engine's kernels for each."""
        for lane in self.with_bodies():
            for index in lane.loaded.engines:
                lane.stages.runner(index)

    def run(self, call: Call, trace: list[Work] | None = None) -> dict[str, Any]:
        """The outputs. What was run for them is added to `trace`."""
        if self.backlog.calls:
            self.backlog.settle()
        try:
            if call.stream or call.gpu_inputs or call.targets:
                self._join(call)
            index, steps = 0, self.loaded.program.steps
            while index < len(steps):
                work: Any = steps[index]
                if isinstance(work, HostStep):
                    self.evaluate(work, call)
                    index += 1
                elif index in self._controls and not self.stages.at(index, call)[0].steps:
                    self.steer(work := self._controls[index], call)
                    index += 1
                else:
                    work, index = self._run_stage(index, call)
                if trace is not None and work:
                    trace.append(work)
            results = self._finish(call)
            for step in call.padded:  # only now, so that this call shares neither the driver nor the interpreter
                step.runner.ask_for(step.batch)
            return results
        except BaseException:
            with suppress(pycuda.Error):  # queued work still uses memory that is about to be given back
                self.stream.raw.synchronize()
            raise

    def _join(self, call: Call) -> None:
        """Queue the call behind the caller's work, and take its arrays on the GPU."""
        awaited = {stream.handle for stream in (call.stream, *(one.stream for one in call.gpu_arrays)) if stream}
        self._pool.collect(awaited)
        for handle in awaited:
            self._event.record(handle).delay(self.stream.handle)
        for name, array in call.gpu_inputs.items():
            call.addresses[name] = array.address
            # An input that is also an output must outlast the writing of the other outputs.
            if array.address % ALIGNMENT or not array.address or (call.aliased and name in call.gpu_outputs):
                call.addresses[name] = self.stages.buffers.reserve(self.loaded.slots[name], array.nbytes).address
                self.transfers.copy(call.addresses[name], array.address, array.nbytes)

    def evaluate(self, step: HostStep, call: Call) -> None:
        self._fetch(step.inputs, call)
        if not call.is_idle:
            self._wait(call)
        converters = self.loaded.registry.converters
        results = evaluate(converters[step.op.type], step.op, call.arrays.__getitem__, converters)
        for name, value in results.items():
            call.arrays[name], call.shapes[name] = value, value.shape
        step.check(call.profile, call.shapes)

    def steer(self, runner: ControlRunner, call: Call) -> None:
        if not call.is_idle:
            self._wait(call)
        steer(runner, call)

    def own_copy(self, tensor: DeviceArray | Array) -> DeviceArray:
        """On the GPU, for this lane's later work."""
        lease = self._pool.lease(tensor.nbytes)
        copy = DeviceArray(self.loaded.gpu, lease.block.address, tensor.shape, tensor.dtype, lease)
        if isinstance(tensor, DeviceArray):
            self.transfers.copy(copy.address, tensor.address, tensor.nbytes)
        else:
            self.transfers.upload(tensor, Copy("", copy.address, tensor.nbytes, tensor.shape, tensor.dtype))
            self.stream.raw.synchronize()
        return copy

    def _run_stage(self, start: int, call: Call) -> tuple[Placement | None, int]:
        """What ran, and the step that comes next."""
        stage, placements = self.stages.at(start, call)
        if call.gpu_outputs:
            self._give_addresses(stage, call)
        is_new = not placements
        placement = self.stages.place(stage, placements, call)
        layout, report = placement.layout, stage.report
        for copy in layout.uploads:  # the first call at a shape has enough else to prepare
            self.transfers.upload(call.arrays[copy.name], copy, may_pin=not is_new)
        try:
            if is_new and stage.dynamic:
                met = start, call.profile, self.loaded.stretches[start].sizes(call.shapes)
                is_counted = call.met_new_shape or met in self.loaded.shapes_met
                self.loaded.shapes_met.add(met)
                with self._account.new_shape(counted=is_counted):
                    placement.launch(self.stream)
                call.met_new_shape = True
            else:
                placement.launch(self.stream)
        except UncapturedError:
            for control in stage.controls:
                control.runner.can_capture = False
            self.stream.raw.synchronize()
            self.stages.forget(start)
            for name in stage.results:
                call.addresses.pop(name, None)
                call.owners.pop(name, None)
            return None, start
        # From here to the wait, the host's time hides behind the GPU's.
        call.is_idle = False
        if stage.padded:
            call.padded = [*call.padded, *stage.padded]
        call.shapes.update(stage.shapes)
        call.addresses.update(layout.addresses)
        for name, address, nbytes, shape, dtype in layout.downloads:
            call.arrays[name] = np.ndarray(shape, dtype, self.transfers.download(address, nbytes))
        if report.nbytes and (call.waits or stage.needs_host):
            call.arriving = report, (words := self.download_report(placement, call))
            if stage.counted:
                self._wait(call)
                if not all(self._apply_counts(stage, at, report.counts(words, at), call) for at in stage.counting):
                    return placement, stage.end - 1
        elif report.nbytes:
            call.unread = report, layout.report
        return placement, stage.end

    def _give_addresses(self, stage: Stage, call: Call) -> None:
        """Have outputs written straight to the caller's arrays, or else to memory that can pass to the caller."""
        for name in stage.results:
            if name not in call.gpu_outputs:
                continue
            if (target := call.targets.get(name)) is not None and name not in stage.counted:
                check_target(name, target, stage.shapes[name], call.dtype(name))
                if target.nbytes and not target.address % ALIGNMENT and name not in call.aliased:
                    call.addresses[name] = target.address
                    continue
            call.owners[name] = self._pool.lease(stage.nbytes[name])
            call.addresses[name] = call.owners[name].block.address

    def _apply_counts(self, stage: Stage, at: int, counts: Sequence[int], call: Call) -> bool:
        """False if the kernel needs more room, and must run again."""
        kernel, step = stage.counting[at], stage.counting[at].runner.step
        if (shapes := kernel.true_shapes(counts)) is None:
            self.stages.forget(stage.start + at)
            for name in kernel.outputs:
                del call.addresses[name]
            return False
        call.shapes.update(shapes)
        call.has_counts = True
        if not counts[0]:
            for slot, value in self.loaded.registry.kernels[step.op.type].if_empty.items():
                for name in step.op.outputs.get(slot, ()):
                    call.arrays[name], call.shapes[name] = value.astype(call.dtype(name)), value.shape
                    del call.addresses[name]
                    call.owners.pop(name, None)
                    call.waits = True
        step.check(call.profile, call.shapes)
        return True

    def _finish(self, call: Call) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name in self.loaded.program.outputs:
            if name not in call.arrays and name not in call.gpu_outputs:
                self._fetch(self.loaded.program.outputs, call, skip=call.gpu_outputs)
            results[name] = call.arrays.get(name)
        if call.waits and not call.is_idle:
            self._wait(call)
        for name in self.loaded.borrowed_outputs:
            if name not in call.gpu_outputs:
                results[name] = results[name].copy()
        if call.out or call.gpu_outputs:
            for name, array in call.out.items():  # all of them, before any is written
                check_target(name, call.targets.get(name, array), call.shapes[name], call.dtype(name))
            results.update(self._deliver(call))
            for name in call.out.keys() - call.targets.keys():
                call.out[name][...] = results[name]
            results.update(call.out)
        return results

    def _deliver(self, call: Call) -> dict[str, DeviceArray]:
        """The outputs that stay on the GPU, ready for the caller's stream."""
        results, call.has_spoilt_inputs = {}, bool(call.aliased)
        for name in call.gpu_outputs:
            if (result := call.targets.get(name)) is None:
                lease = call.owners.get(name) or self._pool.lease(call.nbytes(name))
                result = DeviceArray(self.loaded.gpu, lease.block.address, call.shapes[name], call.dtype(name), lease)
            if name not in call.addresses:
                self.transfers.upload(call.arrays[name], call.copy(name, result.address))
                call.is_idle = False
            elif call.addresses[name] != result.address:
                self.transfers.copy(result.address, call.addresses[name], result.nbytes)
                call.is_idle = False
            results[name] = result
        verdicts = []
        if call.stream and not call.waits:
            given, self.last_stream, self.loaded.has_backlog = call.gpu_arrays, call.stream.handle, True
            verdicts = [*call.verdicts, self.backlog.add(call.unread, given, sum(one.nbytes for one in given))]
            verdicts[-1].event.delay(call.stream.handle)
        elif not call.is_idle:
            self._wait(call)
        for result in results.values():
            result.filled_on(call.stream, verdicts)
        return results

    def download_report(self, placement: Placement, call: Call) -> memoryview:
        report, passenger = placement.stage.report, placement.layout.passenger
        raw = self.transfers.download(placement.layout.report, report.nbytes + (passenger.nbytes if passenger else 0))
        if passenger:
            call.arrays[passenger.name] = np.ndarray(passenger.shape, passenger.dtype, raw, report.nbytes)
        return report.words(raw)

    def _fetch(self, names: Sequence[str], call: Call, skip: Sequence[str] = ()) -> None:
        """Download those that no stage has: inputs on the GPU, and tensors whose rows were counted."""
        for name in [name for name in names if name not in call.arrays and name not in skip]:
            raw = self.transfers.download(call.addresses[name], call.nbytes(name))
            call.arrays[name] = np.ndarray(call.shapes[name], call.dtype(name), raw)
            call.is_idle = False

    def _wait(self, call: Call) -> None:
        if self.stop and self.loaded.has_loops and threading.current_thread() is threading.main_thread():
            self._wait_for_loops(self.stop)
        self.stream.raw.synchronize()
        call.is_idle = True
        if self.backlog.calls:
            self.backlog.settle()
        if call.verdicts:
            raise_earlier(call.verdicts)
        if call.arriving:
            (report, words), call.arriving = call.arriving, None
            report.check(words)

    def _wait_for_loops(self, stop: Block) -> None:
        """In Python, so that a signal can interrupt a loop that does not end. Only the main thread gets signals."""
        start = time.perf_counter()
        try:
            while not self.stream.is_done():
                if (waited := time.perf_counter() - start) > _SECONDS_OF_SPINNING:
                    time.sleep(min(waited / 100, 0.01))
        except BaseException:
            stop.bytes[0] = 1
            try:
                self.stream.raw.synchronize()
            finally:
                stop.bytes[0] = 0
            raise

    def forget_shapes(self) -> None:
        self.stream.raw.synchronize()
        for lane in self.with_bodies():
            lane.stages.forget_shapes()

    def close(self) -> None:
        """Raises for an earlier call whose fault nobody has been told, after all is freed."""
        with suppress(pycuda.Error):
            self.stream.raw.synchronize()
        try:
            self.backlog.close()
        finally:
            for lane in (lane for runner in self._controls.values() for lane in runner.lanes):
                lane.close()
            for holder in (self.stages, self.transfers, self._pool, self.stream):
                holder.close()
