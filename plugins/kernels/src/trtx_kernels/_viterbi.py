"""The launch of viterbi.cu."""

import numpy as np

from trtx import TensorType, Unsupported
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx_kernels._source import BLOCK, instance, source, takes_any

_MOST_TAGS = 4096  # two scores of each lie in shared memory


def _infer(input: TensorType, transition: TensorType, length: TensorType) -> None:
    takes_any(input, transition, length)
    if max(transition.shape, default=0) > _MOST_TAGS:
        raise Unsupported(f"it takes at most {_MOST_TAGS} tags")


def _launches(
    call: KernelCall, input: Buffer, transition: Buffer, length: Buffer, *, include_bos_eos_tag: bool
) -> list[Launch]:
    (scores,), (paths,) = (call.outputs.get(slot, [None]) for slot in ("Scores", "Path"))
    batch, steps, tags = input.shape
    arguments = [input, transition, length, scores, paths, Scratch(4 * batch * steps * tags), call.count, call.status]
    arguments += list(np.array([steps, tags, include_bos_eos_tag], np.int32))
    function, threads = instance("viterbi", input, transition, length, scores or input), -(-tags // 32) * 32
    return [Launch(function, [batch], [min(threads, BLOCK // 2)], arguments, shared=8 * tags)]


KERNEL = Kernel(
    "viterbi_decode",
    source("viterbi.cu"),
    _infer,
    _launches,
    checks=["a length is out of range: it must be from 0 to the number of steps"],
)
