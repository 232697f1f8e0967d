"""Settles whether an op runs as in training or as in inference."""

from trtx import Op, TrtxError
from trtx_paddle._program import Program, reads

_BATCH_NORMS = ("batch_norm", "sync_batch_norm")


def settle_mode(op: Op, program: Program) -> Op:
    if not _trains(op, program):
        return _with(op, is_test=True) if "is_test" in op.attrs else op
    if op.type in _BATCH_NORMS:
        return _with(op, trainable_statistics=True)
    drops = op.type == "dropout" or (op.type == "rnn" and op.attrs.get("num_layers") != 1)
    if op.type == "rrelu" or op.attrs.get("dropout_rate") or (drops and op.attrs.get("dropout_prob") != 0):
        raise TrtxError(
            f"{program.label} has {op} with is_test false, so Paddle runs it as in training and its result is "
            "random. Export the model with paddle.jit.save after model.eval()."
        )
    return op


def refuse_running_statistics(program: Program) -> None:
    """A batch norm that goes by the batch also moves its stored statistics, which nothing else may then read."""
    measuring = dict.fromkeys(op for op in program.ops if _measures(op, program))
    moved = {name: op for op in measuring for slot in ("Mean", "Variance") for name in op.inputs.get(slot, ())}
    others = [op for op in program.ops if op not in measuring] if moved else []
    for name in (*program.outputs, *(name for op in others for name in reads(op))):
        if name in moved:
            raise TrtxError(
                f"{program.label} reads {name!r}, which {moved[name]} changes in every run, since it normalises by "
                "the batch. trtx keeps no state between runs: export the model without use_global_stats=False."
            )


def _trains(op: Op, program: Program) -> bool:
    """Paddle's predictor sets `is_test` on every op of a protobuf file, but takes a JSON file at its word."""
    return program.is_json and op.attrs.get("is_test") is False


def _measures(op: Op, program: Program) -> bool:
    if op.type not in _BATCH_NORMS or op.attrs.get("use_global_stats"):
        return False
    return _trains(op, program) or bool(op.attrs.get("trainable_statistics"))


def _with(op: Op, **attrs: object) -> Op:
    return Op(op.type, op.inputs, op.outputs, {**op.attrs, **attrs})
