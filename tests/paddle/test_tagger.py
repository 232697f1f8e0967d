"""LAC, a real tagger of two bidirectional GRUs and a CRF, with seeded weights, held to Paddle's tags."""

import numpy as np
import pytest
from seeded import sample_inputs, write_seeded

import trtx

pytestmark = pytest.mark.slow
SHAPES = {"token_ids": ((1, 1), (4, 32), (8, 64)), "length": ((1,), (4,), (8,))}
CLEAR_MARGIN = {"fp32": 0.0, "fp16": 0.02}
"""In units of the scores, whose spread is 1."""


@pytest.fixture(scope="module")
def graph_file(shared, tmp_path_factory):
    return write_seeded(shared / "faults" / "models" / "lac_viterbi", tmp_path_factory.mktemp("lac"), (4, 32))


def tags_of_paddle(paddle, graph_file, feed):
    config = paddle.inference.Config(str(graph_file), str(graph_file.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.disable_mkldnn()
    predictor = paddle.inference.create_predictor(config)
    for name, array in feed.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return predictor.get_output_handle(*predictor.get_output_names()).copy_to_cpu()


def margins(graph, feed):
    """For each word, by how much the best path beats the best one that tags the word otherwise."""
    (op,) = (op for op in graph.ops if op.type == "viterbi_decode")
    names = [op.inputs[slot][0] for slot in ("Input", "Transition", "Length")]
    scores, moves, lengths = trtx.reference(graph.with_outputs(names), feed).values()
    found = np.full((len(lengths), lengths.max()), np.inf)
    for row, length in enumerate(lengths):
        before, after = [moves[-1]], [moves[-2]]
        for step in range(length - 1):
            before.append(((before[-1] + scores[row, step])[:, None] + moves).max(0))
            after.append((moves + after[-1] + scores[row, length - 1 - step]).max(1))
        through = np.sort(np.array(before) + scores[row, :length] + after[::-1])
        found[row, :length] = through[:, -1] - through[:, -2]
    return found


@pytest.mark.parametrize("precision", CLEAR_MARGIN)
def test_the_tags_are_paddles_wherever_the_margin_is_clear(paddle, graph_file, device, precision):
    graph = trtx.load(graph_file)
    with trtx.compile(graph, shapes=SHAPES, precision=precision, device=device, fallback="error", cache=False) as model:
        for seed, shape in enumerate([(8, 64), (1, 9), (3, 20)], 1):
            feed = sample_inputs(graph, shape, seed)
            (tags,), right = model.run(feed).values(), tags_of_paddle(paddle, graph_file, feed)
            clear = margins(graph, feed) >= CLEAR_MARGIN[precision]
            assert (tags.dtype, tags.shape) == (right.dtype, right.shape)
            assert clear.mean() > 0.7
            assert len(np.unique(right)) > 3
            np.testing.assert_array_equal(tags[clear], right[clear])
