"""Has TensorRT compile a program's networks into plans."""

from collections.abc import Callable
from dataclasses import replace

from trtx._errors import TrtxError
from trtx._net import tf32
from trtx._net.tensorrt import is_rtx, logged_errors, trt
from trtx._program.lost_results import loses_a_result
from trtx._program.program import EngineStep, Program
from trtx._program.settings import Settings

Progress = Callable[[str], None]


def build(program: Program, settings: Settings, progress: Progress | None = None, *, portable: bool = True) -> Program:
    """The planned program with a plan for each engine. Unless `portable`, TensorRT-RTX tunes for the current GPU."""
    built, engines = {}, program.engines
    for number, step in enumerate(engines, 1):
        if progress:
            progress(f"Building engine {number} of {len(engines)} ({len(step.ops)} ops)")
        built[id(step)] = replace(step, plan=_compile(step, settings, portable=portable))
    return replace(program.with_engines(lambda step: built[id(step)]), tf32_override=tf32.tf32_setting())


def _compile(step: EngineStep, settings: Settings, *, portable: bool) -> bytes:
    assert step.network is not None
    builder = step.network.builder
    with logged_errors() as errors, tf32.tf32_override():
        config = builder.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for `trtx bench` to find each kernel's ops
        (config.set_flag if settings.precision == "tf32" else config.clear_flag)(trt.BuilderFlag.TF32)
        if settings.workspace is not None:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace)
        if step.sized_by_data:
            config.set_preview_feature(trt.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, True)
        if is_rtx() and not portable:
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
        if is_dynamic(step):
            for ranges in step.profiles:
                profile = builder.create_optimization_profile()
                for name, range_ in ranges.items():
                    profile.set_shape(name, *range_)
                config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(step.network.raw, config)
    if plan is None:
        raise TrtxError(explain(step, errors, "TensorRT cannot build the engine"))
    if loses_a_result(plan := bytes(plan)):
        cause = (
            "one of its kernels leaves a result unwritten. That has been seen in long chains of integer arithmetic. "
            "Send such ops to the host with disable_ops."
        )
        raise TrtxError(explain(step, [cause], "TensorRT has miscompiled the engine"))
    return plan


def is_dynamic(step: EngineStep) -> bool:
    """Whether the plan has profiles. If it has, they are numbered as the step's."""
    return any(len({shape for ranges in step.profiles for shape in ranges[name]}) > 1 for name in step.inputs)


def explain(step: EngineStep, errors: list[str], failure: str) -> str:
    """What TensorRT logged, in terms of the user's ops where it names a requirement or a layer."""
    logged = " ".join(dict.fromkeys(errors[-3:]))
    if broken := [text for text in step.requirements if any(text in error for error in errors)]:
        return broken[0]
    blamed = [op for layer, ops in step.layers.items() if layer in logged for op in ops] or step.ops
    # TensorRT may trip over a size before it reaches the check that says what is wrong with it.
    if rules := [text for text in dict.fromkeys(step.requirements) if len(blamed) == 1 and text.startswith(blamed[0])]:
        logged = f"one of its requirements may not hold ({'; '.join(rules)}). {logged}"
    more = f" and {len(blamed) - 3} more ops" if len(blamed) > 3 else ""
    return f"{failure} of {', '.join(blamed[:3])}{more}: {logged or 'it gives no reason'}"
