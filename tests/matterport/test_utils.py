import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from mrcnn_fpn import utils
from mrcnn_fpn.errors import DataError

CASES = [
    *("extract_bboxes", "compute_overlaps", "compute_overlaps_masks", "compute_ap_range"),
    *(f"non_max_suppression_0{n}" for n in (3, 5, 7)),
    *(f"compute_{name}_{n}" for name in ("ap", "matches", "recall") for n in (50, 75)),
    *(f"resize_image_square_{name}" for name in ("down", "up", "pad")),
    *(f"resize_image_{name}" for name in ("none", "pad64", "pad64_min_scale", "crop")),
    *("generate_pyramid_anchors_1", "generate_pyramid_anchors_2", "minimize_mask", "expand_mask"),
    *("box_refinement", "apply_box_deltas", "norm_boxes", "denorm_boxes"),
]


@pytest.mark.parametrize("case", CASES)
def test_results_are_the_originals(case, shared):
    golden = np.load(shared / "golden/matterport/utils.npz")

    def arrays(prefix):
        return {k.split(".")[1]: golden[k] for k in golden if k.startswith(f"{prefix}.")}

    assert {key.split(".")[0] for key in golden} == {*CASES, "ap_inputs"}
    function = max((name for name in utils.__all__ if case.startswith(name)), key=len)
    given = {k: v if v.ndim else v.item() for k, v in arrays(case).items() if k[:3] != "out"}
    expected = [value for key, value in arrays(case).items() if key.startswith("out")]
    scored = arrays("ap_inputs").values() if case.startswith(("compute_ap", "compute_m")) else ()
    random.seed(0)
    found = getattr(utils, function)(*scored, **given)
    found = [part for part in found if part is not None] if isinstance(found, tuple) else [found]
    if case in ("box_refinement", "apply_box_deltas"):
        # The file's first box is the whole image, and its first result is of a 37×6 box.
        found, expected = [found[0][1:]], [expected[0][1:]]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(np.asarray(ours, float), theirs.astype(float), rtol=2e-7, atol=1e-6)
        assert np.shape(ours) == theirs.shape
        assert not isinstance(ours, np.ndarray) or ours.dtype == theirs.dtype


def round_trip(mask):
    boxes = utils.extract_bboxes(mask[..., None])
    mini = utils.minimize_mask(boxes, mask[..., None], (56, 56))
    return mini[..., 0], utils.expand_mask(boxes, mini, mask.shape)[..., 0]


def test_mini_masks_keep_rectangles_discs_and_threads():
    y, x = np.indices((700, 700))
    for side in (1, 9, 300):
        rectangle = (y > 5) & (y <= 5 + side) & (x > 20) & (x < 600)
        mini, back = round_trip(rectangle)
        assert mini.all()
        assert_array_equal(back, rectangle)
    disc = np.hypot(y - 350, x - 350) <= 300
    back = round_trip(disc)[1]
    assert (back & disc).sum() / (back | disc).sum() >= 0.98
    corner = (y < 2) | (x < 2)
    for thread in (corner, *(abs(y - slope * x) < 1 for slope in (1, 0.37, 2.9))):
        assert all(part.any() for part in round_trip(thread))


def test_empty_inputs_give_numbers():
    masks = np.ones((8, 8, 1), bool)
    one = np.array([[0, 0, 8, 8]]), np.array([1]), masks
    none = np.zeros((0, 4)), np.zeros(0, int), masks[..., :0]

    def ap(truth, found):
        return utils.compute_ap(*truth, *found[:2], np.ones(len(found[0])), found[2])[0]

    assert [ap(one, one), ap(one, none), ap(none, one), ap(none, none)] == [1, 0, 0, 1]
    assert utils.non_max_suppression(none[0], [], 0.5).shape == (0,)
    assert utils.compute_recall(none[0], one[0], 0.5)[0] == 0
    assert utils.compute_overlaps_masks(~masks, ~masks).tolist() == [[0]]
    assert utils.extract_bboxes(~masks).tolist() == [[0, 0, 0, 0]]
    assert utils.compute_ap_range(*one, *one[:2], [1], masks, np.array([0.5, 0.9]), 0) == 1


def test_score_threshold_filters_scores():
    truth = np.array([[0, 0, 8, 8]]), [1], np.ones((8, 8, 1), bool)
    for least, match in ((0.2, 0), (0.4, -1)):
        assert utils.compute_matches(*truth, *truth[:2], [0.3], truth[2], 0.5, least)[0] == match


def test_masks_of_different_sizes_are_refused():
    with pytest.raises(DataError, match="expand_mask"):
        utils.compute_overlaps_masks(np.ones((56, 56, 1)), np.ones((64, 64, 1)))


@pytest.mark.parametrize("seed", range(5))
def test_masks_resize_by_nearest_neighbours(seed):
    rng = np.random.default_rng(seed)
    masks, scale = rng.random((37, 53, 2)) > 0.5, rng.uniform(0.4, 3)
    expected = ndimage.zoom(masks, (scale, scale, 1), order=0, mode="nearest")
    assert_array_equal(utils.resize_mask(masks, scale, [(0, 0)] * 3), expected)


def test_unmold_mask_fills_its_box_and_resize_takes_bool():
    pasted = utils.unmold_mask(np.ones((28, 28)), np.array([2, 3, 70, 9]), (80, 12, 3))
    assert utils.extract_bboxes(pasted[..., None]).tolist() == [[2, 3, 70, 9]]
    assert pasted.sum() == 68 * 6
    assert utils.resize(np.ones((4, 4), bool), (2, 2)).tolist() == [[1, 1], [1, 1]]


def test_graph_code_names_its_replacement():
    with pytest.raises(AttributeError, match="vectorized_map"):
        _ = utils.batch_slice
