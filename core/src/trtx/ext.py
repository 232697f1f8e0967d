"""Provisional names, for plugins that offer kernels, passes, loaders, devices, reports or commands."""

from typing import TYPE_CHECKING

from trtx._ir import forms
from trtx._ir.catalog import Catalog
from trtx._ir.control import Row, check_turns, repeat, takes_then
from trtx._ir.converter import accepted
from trtx._ir.forms import Computes, Counts
from trtx._ir.fusion import Address, BoundFusion, Chip, FusedLaunch, Fuser, Fusion, Stopwatch
from trtx._ir.kernel import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx._ir.outline import Outline, Signature, SlotUse
from trtx._ir.reading import can_be_fused, needed_reads, sources_of
from trtx._ir.reference import blaming, evaluate
from trtx._ir.rounding import balance_filter, round_filter
from trtx._ir.traits import (
    NO_LARGER,
    WITHIN_ONE,
    Affine,
    Apart,
    Carries,
    Competes,
    Copies,
    Expands,
    Expects,
    Fills,
    Filter,
    Jumps,
    Magnitude,
    MakesSizes,
    Measures,
    Moves,
    Operator,
    Peak,
    Pointwise,
    Random,
    Ranks,
    Rectifies,
    RowSlots,
    ScaleAndShift,
    Smooth,
    Squeezes,
    Trait,
    Weighted,
    WritesRow,
)
from trtx._ir.types import BFLOAT16, is_float
from trtx._ir.value import Layout, Value
from trtx._lazy import lazy_exports
from trtx._model.declared import ShapeWarning, declared_shapes
from trtx._model.planning import Planner, graph_after, plan
from trtx._model.race import FusionWarning
from trtx._net.tensorrt import from_trt, is_rtx, logged_errors, logger, tensorrt_version, to_trt
from trtx._net.tf32 import tf32_override
from trtx._passes.editor import Editor
from trtx._passes.flow import Flow
from trtx._passes.rewrites import Rewrite, rewrite
from trtx._passes.terms import Term
from trtx._passes.walk import Subgraph
from trtx._plugins.devices import open_device
from trtx._plugins.markers import hookspec
from trtx._plugins.registry import Registry, installed
from trtx._program.builder import explain, is_dynamic
from trtx._program.declared import DeclaredShapes
from trtx._program.device import Device, DeviceKind, Executable, Finding, KernelStore, Overlapping
from trtx._program.program import (
    Body,
    BranchStep,
    Check,
    ControlStep,
    EngineStep,
    FusedStep,
    HostStep,
    KernelStep,
    LoopStep,
    Overflow,
    Program,
    Status,
    raise_faults,
)
from trtx._program.settings import Range, Settings

if TYPE_CHECKING:
    from trtx._cases.compare import Comparison, compare
    from trtx._cases.files import read_cases
    from trtx._cases.matrix import make_cases
    from trtx._cases.prepare import Prepared, prepare
    from trtx._cases.runner import run_trial
    from trtx._cases.trial import Trial, trials_of
    from trtx._cases.workers import Workers
    from trtx._records.case import Tolerance
    from trtx._records.result import Run

__all__ = [
    "BFLOAT16",
    "NO_LARGER",
    "WITHIN_ONE",
    "Address",
    "Affine",
    "Apart",
    "Body",
    "BoundFusion",
    "BranchStep",
    "Buffer",
    "Carries",
    "Catalog",
    "Check",
    "Chip",
    "Comparison",
    "Competes",
    "Computes",
    "ControlStep",
    "Copies",
    "Counts",
    "DeclaredShapes",
    "Device",
    "DeviceKind",
    "Editor",
    "EngineStep",
    "Executable",
    "Expands",
    "Expects",
    "Fills",
    "Filter",
    "Finding",
    "Flow",
    "FusedLaunch",
    "FusedStep",
    "Fuser",
    "Fusion",
    "FusionWarning",
    "HostStep",
    "Jumps",
    "Kernel",
    "KernelCall",
    "KernelStep",
    "KernelStore",
    "Launch",
    "Layout",
    "LoopStep",
    "Magnitude",
    "MakesSizes",
    "Measures",
    "Moves",
    "Operator",
    "Outline",
    "Overflow",
    "Overlapping",
    "Peak",
    "Planner",
    "Pointwise",
    "Prepared",
    "Program",
    "Random",
    "Range",
    "Ranks",
    "Rectifies",
    "Registry",
    "Rewrite",
    "Row",
    "RowSlots",
    "Run",
    "ScaleAndShift",
    "Scratch",
    "Settings",
    "ShapeWarning",
    "Signature",
    "SlotUse",
    "Smooth",
    "Squeezes",
    "Status",
    "Stopwatch",
    "Subgraph",
    "Term",
    "Tolerance",
    "Trait",
    "Trial",
    "Value",
    "Weighted",
    "Workers",
    "WritesRow",
    "accepted",
    "balance_filter",
    "blaming",
    "can_be_fused",
    "check_turns",
    "compare",
    "declared_shapes",
    "evaluate",
    "explain",
    "forms",
    "from_trt",
    "graph_after",
    "hookspec",
    "installed",
    "is_dynamic",
    "is_float",
    "is_rtx",
    "logged_errors",
    "logger",
    "make_cases",
    "needed_reads",
    "open_device",
    "plan",
    "prepare",
    "raise_faults",
    "read_cases",
    "repeat",
    "rewrite",
    "round_filter",
    "run_trial",
    "sources_of",
    "takes_then",
    "tensorrt_version",
    "tf32_override",
    "to_trt",
    "trials_of",
]

if not TYPE_CHECKING:  # a program that only runs models does not wait for pydantic
    __getattr__, _ = lazy_exports(
        globals(),
        {
            "_cases.compare": "Comparison compare",
            "_cases.files": "read_cases",
            "_cases.matrix": "make_cases",
            "_cases.prepare": "Prepared prepare",
            "_cases.runner": "run_trial",
            "_cases.trial": "Trial trials_of",
            "_cases.workers": "Workers",
            "_records.case": "Tolerance",
            "_records.result": "Run",
        },
    )
