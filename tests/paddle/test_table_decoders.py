"""SLANet, a real model that decodes a table in a loop, with seeded weights, held to Paddle's tokens and boxes.

slanet_ch always takes 501 turns. slanet_v2 stops once each table of the batch has ended, and cuts its outputs there.
"""

import numpy as np
import pytest
from seeded import sample_inputs, write_seeded

import trtx

pytestmark = pytest.mark.slow
SEEDED = {"slanet_ch": ("slanet_ch", 1), "slanet_v2 ends early": ("slanet_v2", 2), "slanet_v2": ("slanet_v2", 5)}
"""With some other seeds a decoder repeats one token, or ends at once."""
SHAPES = [(1, 3, 488, 488), (2, 3, 256, 320)]
RANGE = {"x": ((1, 3, 256, 320), SHAPES[0], (2, 3, 488, 488))}
ERROR = {"fp32": 1e-4, "fp16": 3e-2}
CLEAR_MARGIN = {"fp32": 1e-3, "fp16": 5e-2}
"""In units of the scores, whose spread is 1."""


@pytest.fixture(scope="module", params=SEEDED)
def decoded(request, paddle2, shared, tmp_path_factory):
    """The graph, and each feed with Paddle's outputs."""
    name, seed = SEEDED[request.param]
    graph_file = write_seeded(shared / "faults" / "models" / name, tmp_path_factory.mktemp(name), SHAPES[0], seed)
    config = paddle2.inference.Config(str(graph_file), str(graph_file.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.switch_ir_optim(False)
    graph, predictor, runs = trtx.load(graph_file), paddle2.inference.create_predictor(config), []
    for number, shape in enumerate(SHAPES, 1):
        feed = sample_inputs(graph, shape, number)
        predictor.get_input_handle("x").copy_from_cpu(feed["x"])
        predictor.run()
        runs.append((feed, [predictor.get_output_handle(one).copy_to_cpu() for one in predictor.get_output_names()]))
    return graph, runs


def turns_alike(outputs, expected, precision):
    """For each table. A token is fed back, so nothing can be compared after a near tie has gone the other way."""
    counts, has_parted = [], False
    for boxes, shares, right_boxes, right_shares in zip(*outputs, *expected, strict=True):
        pairs = enumerate(zip(shares.argmax(-1), right_shares.argmax(-1), strict=False))
        parted = next((turn for turn, (token, right) in pairs if token != right), None)
        if parted is not None:
            scores, has_parted = np.log(right_shares[parted]), True
            assert scores.max() - scores[shares[parted].argmax()] < CLEAR_MARGIN[precision]
        counts.append(count := min(len(shares), len(right_shares)) - 1 if parted is None else parted + 1)
        for got, right in ((boxes, right_boxes), (shares, right_shares)):
            assert np.linalg.norm(got[:count] - right[:count]) <= ERROR[precision] * np.linalg.norm(right[:count])
    assert has_parted or [one.shape for one in outputs] == [one.shape for one in expected]
    return counts


def test_paddle_decodes_many_tokens(decoded):
    for _, (_, shares) in decoded[1]:
        assert shares.shape[1] > 20
        assert len(np.unique(shares.argmax(-1))) > 4


@pytest.mark.parametrize("precision", ERROR)
def test_the_tokens_are_paddles_wherever_the_margin_is_clear(decoded, device, precision):
    graph, runs = decoded
    with trtx.compile(graph, shapes=RANGE, precision=precision, device=device, fallback="error", cache=False) as model:
        counts = [turns_alike(list(model.run(feed).values()), right, precision) for feed, right in runs]
    assert max(map(max, counts)) > 20, counts
