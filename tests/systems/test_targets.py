"""What the segment heads and a mined box head are taught."""

import numpy as np
import pytest

from mrcnn_fpn.network.segments import mask_squares
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.training.mining import hardest_rois
from mrcnn_fpn.training.segment_targets import positive_cells, segment_targets

LEVELS, WINDOWS = (2, 3, 4, 5, 6), (5, 7)
SHAPES = np.array([(1024 >> k, 1024 >> k) for k in LEVELS])


# FPN, appendix A: 128 is the 5×5 head's on P4 and 128√2 the 7×7 head's, with 25% of padding.
@pytest.mark.parametrize(
    ("scale", "level", "window", "square"),
    [(32, 2, 5, 40), (128, 4, 5, 160), (181, 4, 7, 226.3), (512, 6, 5, 640), (6, 2, 5, 40)],
)
def test_an_object_goes_to_the_level_and_window_of_its_scale(scale, level, window, square):
    centre = np.array([501.0, 403.0])
    box = np.append(centre - (scale / 2, scale / 5), np.add(centre, (scale / 2, scale / 5)))[None]
    cells, owners = positive_cells(box, SHAPES, LEVELS, WINDOWS)
    assert {(LEVELS[k], WINDOWS[w]) for k, _, _, w in cells} == {(level, window)}
    grid = (np.indices(SHAPES[level - 2]).reshape(2, -1).T + 0.5) * 2**level
    near = grid[(np.abs(grid - centre) <= 2**level).all(axis=1)]
    squares = mask_squares(cells, LEVELS, WINDOWS)
    np.testing.assert_allclose((squares[:, :2] + squares[:, 2:]) / 2, near, atol=1e-3)
    np.testing.assert_allclose(squares[:, 2:] - squares[:, :2], square, atol=0.1)
    assert not owners.any()


def test_the_nearer_object_wins_a_position():
    boxes = np.float32([[86, 83, 118, 115], [86, 88, 118, 120]])
    cells, owners = positive_cells(boxes, SHAPES, LEVELS, WINDOWS)
    assert {(4 * c + 2, o) for c, o in zip(cells[:, 2], owners, strict=True)} == {
        (98, 0),
        (102, 1),
        (106, 1),
    }


def test_samples_are_a_quarter_positive_and_keep_off_crowds_and_padding():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 60, (2, 16, 2))
    boxes = np.concatenate([corners, corners + 32], axis=2).astype(np.float32)
    boxes[0, 15] = 0, 128, 128, 256
    valid, ignore = np.zeros((2, 2, 16), bool)
    valid[0, :15], ignore[0, 15] = True, True
    windows = np.float32([[0, 0, 128, 256], [0, 0, 100, 60]])
    batch = {"boxes": boxes, "valid": valid, "ignore": ignore, "windows": windows}
    targets = segment_targets(batch, [rng] * len(batch["valid"]), 64, LEVELS, WINDOWS)
    labels, squares = targets["segment_labels"].reshape(2, 64), targets["segment_squares"]
    assert [(row == 1).sum() for row in labels] == [16, 0]
    assert (labels >= 0).all()
    on_p2 = targets["segment_cells"][:, 1].reshape(2, 64) == 0
    centres = ((squares[:, :2] + squares[:, 2:]) / 2).reshape(2, 64, 2)
    assert not (on_p2[0] & (centres[0, :, 1] > 160) & (abs(centres[0, :, 0] - 64) < 32)).any()
    assert (centres[1, on_p2[1]] < (100, 60)).all()
    taught = targets["segment_boxes"][:16]
    assert (np.abs((taught[:, :2] + 16) - centres[0, :16]) <= 4).all()


def test_mining_takes_the_worst_rois_but_no_near_copies_or_padding(compiled):
    rois = np.float32(
        [[0, 0, 20, 20], [0, 1, 20, 21], [40, 40, 60, 60], [70, 70, 90, 90], [0, 50, 9, 59]]
    )
    losses = np.float32([5, 6, 1, 9, 3, 2])
    real = np.array([[True, True, True, False, True]])
    truth = np.float32([[[40, 41, 60, 61]]])

    def mine(rois, real, truth, valid):
        batch = {"boxes": truth, "valid": valid, "ignore": ~valid}
        samples = hardest_rois(Scored(rois, None, None, real), batch, 4, lambda _: losses)
        return samples.rois, samples.positive, samples.used

    chosen, positive, used = compiled(mine, rois[None], real, truth, np.ones((1, 1), bool))
    np.testing.assert_array_equal(chosen[used], [rois[1], rois[4], truth[0, 0]])
    assert positive.tolist() == [False, False, True, False]
