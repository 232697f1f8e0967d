"""Provisional names, for plugins that offer kernels, passes, loaders, devices, reports or commands."""

from typing import TYPE_CHECKING

from trtx._ir.catalog import Catalog
from trtx._ir.converter import accepted
from trtx._ir.kernel import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx._ir.printing import show_graph
from trtx._ir.reference import blaming, evaluate
from trtx._ir.traits import (
    NO_LARGER,
    WITHIN_ONE,
    Affine,
    Carries,
    Competes,
    Expects,
    Fills,
    Filter,
    Jumps,
    Magnitude,
    Measures,
    Moves,
    Operator,
    Peak,
    Pointwise,
    Rectifies,
    ScaleAndShift,
    Smooth,
    Trait,
    Weighted,
)
from trtx._ir.types import BFLOAT16, is_float, show_shape
from trtx._ir.value import Layout, Value
from trtx._lazy import lazy_exports
from trtx._limits import check_limit
from trtx._memory import needing_memory
from trtx._model.api import open_built
from trtx._model.inputs import check_names, choose_profile, host_array
from trtx._model.planning import graph_after, plan
from trtx._net.tensorrt import from_trt, is_rtx, logged_errors, logger, tensorrt_version, to_trt
from trtx._net.tf32 import leave_tf32, tf32_override, tf32_setting
from trtx._passes.editor import Editor
from trtx._passes.rewrites import Rewrite, rewrite
from trtx._passes.terms import Term
from trtx._plugins.devices import open_device
from trtx._plugins.markers import hookspec
from trtx._plugins.registry import Registry, installed
from trtx._program.builder import build, explain, is_dynamic
from trtx._program.device import Device, DeviceKind, Executable, Finding, KernelStore, Measurable
from trtx._program.program import (
    EngineStep,
    HostStep,
    KernelStep,
    Overflow,
    Program,
    Status,
    UnexpectedShape,
    raise_faults,
)
from trtx._program.settings import PRECISIONS, Range, Settings, parse_bytes
from trtx._store.atomic import write_atomically
from trtx._store.built import BUILT_FILE, BuiltFile, is_built_file, read_built
from trtx._store.destination import REPORT, FileKind, destination

if TYPE_CHECKING:
    from trtx._cases.arrays import read_npy, read_npz
    from trtx._cases.compare import DEFAULT_RTOL, Comparison, compare
    from trtx._cases.files import case_files, read_cases, shipped_cases
    from trtx._cases.matrix import make_cases
    from trtx._cases.options import run_options
    from trtx._cases.prepare import Prepared, prepare
    from trtx._cases.runner import run_trial
    from trtx._cases.trial import Trial, trials_of
    from trtx._cases.workers import Workers
    from trtx._cli.output import columns, complain, say
    from trtx._records.case import Tolerance, parse_shape
    from trtx._records.result import Run

__all__ = [
    "BFLOAT16",
    "BUILT_FILE",
    "DEFAULT_RTOL",
    "NO_LARGER",
    "PRECISIONS",
    "REPORT",
    "WITHIN_ONE",
    "Affine",
    "Buffer",
    "BuiltFile",
    "Carries",
    "Catalog",
    "Comparison",
    "Competes",
    "Device",
    "DeviceKind",
    "Editor",
    "EngineStep",
    "Executable",
    "Expects",
    "FileKind",
    "Fills",
    "Filter",
    "Finding",
    "HostStep",
    "Jumps",
    "Kernel",
    "KernelCall",
    "KernelStep",
    "KernelStore",
    "Launch",
    "Layout",
    "Magnitude",
    "Measurable",
    "Measures",
    "Moves",
    "Operator",
    "Overflow",
    "Peak",
    "Pointwise",
    "Prepared",
    "Program",
    "Range",
    "Rectifies",
    "Registry",
    "Rewrite",
    "Run",
    "ScaleAndShift",
    "Scratch",
    "Settings",
    "Smooth",
    "Status",
    "Term",
    "Tolerance",
    "Trait",
    "Trial",
    "UnexpectedShape",
    "Value",
    "Weighted",
    "Workers",
    "accepted",
    "blaming",
    "build",
    "case_files",
    "check_limit",
    "check_names",
    "choose_profile",
    "columns",
    "compare",
    "complain",
    "destination",
    "evaluate",
    "explain",
    "from_trt",
    "graph_after",
    "hookspec",
    "host_array",
    "installed",
    "is_built_file",
    "is_dynamic",
    "is_float",
    "is_rtx",
    "leave_tf32",
    "logged_errors",
    "logger",
    "make_cases",
    "needing_memory",
    "open_built",
    "open_device",
    "parse_bytes",
    "parse_shape",
    "plan",
    "prepare",
    "raise_faults",
    "read_built",
    "read_cases",
    "read_npy",
    "read_npz",
    "rewrite",
    "run_options",
    "run_trial",
    "say",
    "shipped_cases",
    "show_graph",
    "show_shape",
    "tensorrt_version",
    "tf32_override",
    "tf32_setting",
    "to_trt",
    "trials_of",
    "write_atomically",
]

if not TYPE_CHECKING:  # a program that only runs models does not wait for pydantic
    __getattr__, _ = lazy_exports(
        globals(),
        {
            "_cases.arrays": "read_npy read_npz",
            "_records.case": "Tolerance parse_shape",
            "_cases.compare": "DEFAULT_RTOL Comparison compare",
            "_cases.files": "case_files read_cases shipped_cases",
            "_cases.matrix": "make_cases",
            "_cases.options": "run_options",
            "_cases.prepare": "Prepared prepare",
            "_records.result": "Run",
            "_cases.runner": "run_trial",
            "_cases.trial": "Trial trials_of",
            "_cases.workers": "Workers",
            "_cli.output": "columns complain say",
        },
    )
