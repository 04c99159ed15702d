import numpy as np
import pytest

from mrcnn_fpn.ops.nms import suppress
from tests.ops import slow


@pytest.mark.parametrize(("count", "limit", "kinds"), [(1, 4, 1), (600, 600, 1), (600, 40, 20)])
def test_equals_the_greedy_loop(compiled, count, limit, kinds):
    rng = np.random.default_rng(count + kinds)
    boxes = np.stack([slow.random_boxes(rng, count, least=10) for _ in range(3)])
    scores = rng.normal(size=(3, count)).astype(np.float32)
    groups = rng.integers(0, kinds, (3, count), np.int32)
    # The last image has no boxes at all.
    valid = rng.random((3, count)) < np.array([[1.0], [0.6], [0.0]])

    index, keep = compiled(
        lambda b, s, v, g: suppress(b, s, v, 0.4, limit, g), boxes, scores, valid, groups
    )

    assert index.shape == keep.shape == (3, limit)
    for i in range(3):
        expected = slow.nms(boxes[i], scores[i], valid[i], 0.4, groups[i])[:limit]
        assert index[i][keep[i]].tolist() == expected


def test_a_chain_keeps_every_second_box_and_the_threshold_itself_is_kept(compiled):
    starts = np.arange(300, dtype=np.float32)[:, None]
    chain = np.hstack([starts * 0, starts, starts * 0 + 1, starts + 3])[
        None
    ]  # Neighbours: IoU 0.5.
    inputs = chain, -starts.T, np.ones((1, 300), bool)

    index, keep = compiled(lambda *a: suppress(*a, 0.4, 300), *inputs)
    _, keep_all = compiled(lambda *a: suppress(*a, 0.5, 300), *inputs)

    assert index[keep].tolist() == list(range(0, 300, 2))
    assert keep_all.all()
