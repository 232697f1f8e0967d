"""Where the releases of Paddle 3 differ, by the `base_code.version` that they write: 1 is 3.0, and 4 is 3.3.

Paddle's own patches from one version to the next only widen attributes' types and add hints, which JSON does not
notice. What changed is the result of a few kernels.
"""

NEWEST, NEWEST_PADDLE = 4, "3.3"

# The spellings that held up to a version. Until then these ops gave the results of Paddle 2.
_UP_TO = {
    1: {"equal": "equal(X, Y)", "not_equal": "not_equal(X, Y)", "hardshrink": "hard_shrink(X)", "round": "round(X)"},
    2: {"grid_sample": "grid_sampler(X, Grid) -> Output"},
    3: {
        **{
            f"{mode}_interp": f"{mode}_interp_v2(X, OutSize, SizeTensor, Scale); data_layout=data_format"
            for mode in ("bicubic", "bilinear", "linear", "nearest", "trilinear")
        },
        "put_along_axis": (
            "put_along_axis(Input, Index, Value) -> Result; Axis=axis, Reduce=reduce, Include_self=include_self"
        ),
    },
}


def older_spellings(version: int) -> dict[str, str]:
    return {
        kind: text for last in sorted(_UP_TO, reverse=True) if version <= last for kind, text in _UP_TO[last].items()
    }
