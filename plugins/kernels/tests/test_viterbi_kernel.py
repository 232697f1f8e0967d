import numpy as np
import pytest

from trtx import TrtxError

OUTPUTS = {"Scores": np.float32, "Path": np.int64}


def inputs(lengths, tags):
    """Coarse scores, so that many paths tie."""
    random = np.random.default_rng(0)
    shapes = {"Input": (len(lengths), 9, tags), "Transition": (tags, tags)}
    return {slot: np.float32(random.integers(-4, 4, shape)) for slot, shape in shapes.items()} | {
        "Length": np.int64(lengths)
    }


@pytest.mark.parametrize(
    ("lengths", "tags"), [([9, 1, 4], 59), ([2, 0, 5], 3), ([0], 2), ([1] * 40 + [3], 4), ([3], 600)]
)
@pytest.mark.parametrize("ends", [True, False])
def test_matches_the_reference_exactly(emulate, problem, lengths, tags, ends):
    op = problem("viterbi_decode", inputs(lengths, tags), OUTPUTS, include_bos_eos_tag=ends)
    np.testing.assert_equal(emulate(op), op.expected())


@pytest.mark.parametrize("length", [-1, 10, 2**32 + 1])
def test_a_wrong_length_is_reported(emulate, problem, length):
    op = problem("viterbi_decode", inputs([2, length], 3), OUTPUTS)
    for run in (op.expected, lambda: emulate(op)):
        with pytest.raises(TrtxError, match="a length is out of range"):
            run()
