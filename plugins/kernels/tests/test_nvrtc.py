"""The instances that the launches name compile with NVRTC, for every type in every place."""

import numpy as np
import pytest

from trtx.ext import BFLOAT16

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs cuda-bindings")
pathfinder = pytest.importorskip("cuda.pathfinder", reason="needs cuda-pathfinder")

FLOATS = [np.float32, np.float16, BFLOAT16]
OTHERS = [np.float32, np.int32, np.int64, np.int8, np.uint8, bool]
MIXES = [FLOATS[start:] + FLOATS[:start] for start in range(3)]


def check_compiles(problems):
    functions = {launch.function for problem in problems for launch in problem.launches}
    text = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n" + problems[0].kernel.source
    try:
        headers = pathfinder.find_nvidia_header_directory("cudart")
        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    except RuntimeError as error:
        pytest.skip(f"needs NVRTC: {error}")
    if headers is None:
        pytest.skip("needs CUDA's headers")
    for function in functions:
        nvrtc.nvrtcAddNameExpression(program, function.encode())
    options = [b"-std=c++17", b"-arch=sm_75", f"-I{headers}".encode()]
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert functions
    assert not failed, log.decode()


def test_yolo_box(problem):
    def head(dtypes, cells):
        inputs = {"X": np.zeros((1, 8, 1, cells), dtypes[0]), "ImgSize": np.zeros((1, 2), np.int32)}
        return problem("yolo_box", inputs, {"Boxes": dtypes[1], "Scores": dtypes[2]}, anchors=[1, 1], class_num=3)

    check_compiles([head(dtypes, cells) for dtypes in MIXES for cells in (1, 8)])


def test_split(problem):
    mixes = [*MIXES, *([dtype] * 3 for dtype in (*FLOATS, np.int32, np.int64, np.int8, np.uint8, bool))]
    check_compiles([problem("split", {"X": np.zeros(4, x)}, {"Out": outputs}, num=2) for x, *outputs in mixes])


@pytest.mark.parametrize("dtypes", [MIXES[0], *(pytest.param(mix, marks=pytest.mark.slow) for mix in MIXES[1:])])
def test_nms(problem, dtypes):
    inputs = {"BBoxes": np.zeros((1, 2, 4), dtypes[0]), "Scores": np.zeros((1, 1, 2), dtypes[1])}
    attrs = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": -1}
    check_compiles([problem(op, inputs, {"Out": dtypes[2]}, **attrs) for op in ("multiclass_nms3", "matrix_nms")])


def test_roi_align(problem):
    def pooled(x, rois, out):
        inputs = {"X": np.zeros((1, 1, 4, 4), x), "ROIs": np.zeros((1, 4), rois), "RoisNum": np.ones(1, np.int32)}
        return problem("roi_align", inputs, {"Out": out})

    rois, levels = np.zeros((1, 4), np.float32), {"min_level": 2, "refer_level": 4, "refer_scale": 8}
    bins = {"pooled_height": 1, "pooled_width": 1, "sampling_ratio": 0, "aligned": True, "pixel_offset": False}
    maps = {"X": [np.zeros((1, 1, 4, 4), dtype) for dtype in FLOATS], "ROIs": rois}
    on_pyramid = [
        problem("trtx_pyramid_roi_align", maps, {"Out": np.float16}, **levels, **bins, spatial_scales=[1] * 3),
        problem("distribute_fpn_proposals", {"FpnRois": rois}, {"MultiFpnRois": np.float32}, **levels, max_level=2),
    ]
    check_compiles([*(pooled(*dtypes) for dtypes in MIXES), *on_pyramid])


@pytest.mark.parametrize("dtype", [np.float16, *(pytest.param(t, marks=pytest.mark.slow) for t in (BFLOAT16, *OTHERS))])
def test_selecting_sorting_and_counting(problem, dtype):
    x, mask, counts = np.zeros(4, dtype), np.zeros(4, bool), np.zeros(4, np.int64)
    ranked = {"Out": dtype, "Indices": np.int64}
    check_compiles(
        [
            problem("unique", {"X": x}, {"Out": dtype, "Index": np.int64}),
            problem("top_k", {"X": x, "K": counts[:1]}, ranked),
            problem("where_index", {"Condition": x}, {"Out": np.int64}),
            problem("masked_select", {"X": x, "Mask": mask}, {"Y": dtype}),
        ]
    )
    check_compiles(
        [
            problem("repeat_interleave", {"X": x, "RepeatsTensor": counts}, {"Out": dtype}),
            problem("trtx_to_lengths", {"X": counts}, {"Out": [np.int32] * 4}, offset=0),
            problem("range", dict.fromkeys(("Start", "End", "Step"), np.ones(1, np.float32)), {"Out": np.float16}),
        ]
    )


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=pytest.mark.slow)])
def test_proposals(problem, dtype):
    shapes = {"Scores": (1, 1, 1, 1), "BboxDeltas": (1, 4, 1, 1), "ImShape": (1, 2), "Anchors": 4, "Variances": 4}
    inputs = {slot: [np.zeros(shape, dtype)] * 2 for slot, shape in shapes.items()}
    rules = {"pre_nms_topN": 1, "post_nms_topN": 1, "nms_thresh": 0.5, "min_size": 1.0}
    check_compiles(
        [
            problem("trtx_pyramid_proposals", inputs, {"RpnRois": dtype}, **rules),
            problem("nms", {"Boxes": np.zeros((1, 4), dtype)}, {"KeepBoxesIdxs": np.int64}),
        ]
    )


@pytest.mark.parametrize("dtypes", [MIXES[1], *(pytest.param(mix, marks=pytest.mark.slow) for mix in MIXES[::2])])
def test_transforms_decoding_and_inverses(problem, dtypes):
    x, y, out = np.zeros((1, 2, 2), dtypes[0]), np.zeros((2, 2), dtypes[1]), dtypes[2]
    direction = {"axes": [0], "normalization": "ortho", "forward": True}
    tagged = {"Input": x, "Transition": y, "Length": np.ones(1, np.int64)}
    for one in (
        problem("fft_c2c", {"Real": x[0], "Imag": y}, {"Real": out, "Imag": x.dtype}, **direction),
        problem("as_complex", {"X": x}, {"Out": np.complex64}),
        problem("viterbi_decode", tagged, {"Scores": out, "Path": np.int64}),
        problem("inverse", {"Input": x}, {"Output": out}),
    ):
        check_compiles([one])
