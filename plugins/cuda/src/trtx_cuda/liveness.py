"""Lets the tensors between steps share memory, where they are never alive at once."""

from collections import defaultdict

from trtx.ext import KernelStep, Program


def assign_slots(program: Program) -> dict[str, int]:
    """A slot for each tensor. This holds for all shapes: a slot is as large as the largest tensor in it.

    No step writes to a slot that it reads. Inputs and outputs keep their slots, so a call's steps can be run again.
    """
    slots = {name: slot for slot, name in enumerate(dict.fromkeys(program.inputs))}
    lasting = {*program.inputs, *program.outputs, *program.constants}
    # A kernel also writes the outputs that nobody needs.
    written = [step.op.writes if isinstance(step, KernelStep) else step.outputs for step in program.steps]
    last_use = {name: at for at, step in enumerate(program.steps) for name in (*written[at], *step.inputs)}
    dying = defaultdict(list)
    for name, at in last_use.items():
        if name not in lasting:
            dying[at].append(name)
    free: list[int] = []
    count = len(slots)
    for at, names in enumerate(written):
        for name in names:
            slots[name], count = (free.pop(), count) if free else (count, count + 1)
        free += [slots[name] for name in dying[at]]
    return slots
