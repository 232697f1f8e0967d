"""What the shipped packages share for their commands, files and messages. It may change in any release."""

from typing import TYPE_CHECKING

from trtx._ir.graph import all_ops, renamed
from trtx._ir.printing import show_graph
from trtx._ir.reference import evaluate_graph
from trtx._ir.types import show_shape
from trtx._lazy import lazy_exports
from trtx._limits import check_limit, limit
from trtx._memory import needing_memory
from trtx._model.api import compile_fused, compile_with, open_built
from trtx._model.declared import LackingShapes, complete_shapes
from trtx._model.gaps import Gaps, MissingOp, find_gaps, read_outline
from trtx._model.growing import GrowingModel
from trtx._model.inputs import check_names, choose_profile, host_array
from trtx._model.joining import submit_joined, why_not_joined
from trtx._model.race import has_regions
from trtx._model.recipe import Fusing
from trtx._model.samples import SAMPLES, sample
from trtx._net.tf32 import leave_tf32, tf32_setting
from trtx._plugins.devices import device_for_gpu
from trtx._program.builder import build
from trtx._program.device import Measurable, Racing, Warming
from trtx._program.program import UnexpectedShape
from trtx._program.seats import Seats
from trtx._program.settings import PRECISIONS, parse_bytes, unsized_inputs
from trtx._store.atomic import write_atomically
from trtx._store.built import BUILT_FILE, BuiltFile, is_built_file, read_built
from trtx._store.destination import REPORT, FileKind, destination

if TYPE_CHECKING:
    from trtx._cases.arrays import read_npy, read_npz
    from trtx._cases.compare import DEFAULT_RTOL
    from trtx._cases.files import case_files, shipped_cases
    from trtx._cases.options import run_options
    from trtx._cli.output import columns, complain, say
    from trtx._cli.shapes import read_shape_flags
    from trtx._records.case import op_table, parse_shape

__all__ = [
    "BUILT_FILE",
    "DEFAULT_RTOL",
    "PRECISIONS",
    "REPORT",
    "SAMPLES",
    "BuiltFile",
    "FileKind",
    "Fusing",
    "Gaps",
    "GrowingModel",
    "LackingShapes",
    "Measurable",
    "MissingOp",
    "Racing",
    "Seats",
    "UnexpectedShape",
    "Warming",
    "all_ops",
    "build",
    "case_files",
    "check_limit",
    "check_names",
    "choose_profile",
    "columns",
    "compile_fused",
    "compile_with",
    "complain",
    "complete_shapes",
    "destination",
    "device_for_gpu",
    "evaluate_graph",
    "find_gaps",
    "has_regions",
    "host_array",
    "is_built_file",
    "leave_tf32",
    "limit",
    "needing_memory",
    "op_table",
    "open_built",
    "parse_bytes",
    "parse_shape",
    "read_built",
    "read_npy",
    "read_npz",
    "read_outline",
    "read_shape_flags",
    "renamed",
    "run_options",
    "sample",
    "say",
    "shipped_cases",
    "show_graph",
    "show_shape",
    "submit_joined",
    "tf32_setting",
    "unsized_inputs",
    "why_not_joined",
    "write_atomically",
]

if not TYPE_CHECKING:  # a program that only runs models does not wait for pydantic
    __getattr__, _ = lazy_exports(
        globals(),
        {
            "_cases.arrays": "read_npy read_npz",
            "_cases.compare": "DEFAULT_RTOL",
            "_cases.files": "case_files shipped_cases",
            "_cases.options": "run_options",
            "_cli.output": "columns complain say",
            "_cli.shapes": "read_shape_flags",
            "_records.case": "op_table parse_shape",
        },
    )
