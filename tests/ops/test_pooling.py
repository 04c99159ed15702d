import keras
import numpy as np
import pytest
from keras import ops

from mrcnn_fpn.backend.compiling import gradients
from mrcnn_fpn.conventions import TORCHVISION, Conventions
from mrcnn_fpn.inference.pasting import paste_mask
from mrcnn_fpn.ops.pooling import FeatureTable, assign_levels, pyramid_roi_align
from tests.ops import slow

CANVAS = np.float32([480, 640])
SHAPES = [(480 // stride, 640 // stride) for stride in (4, 8, 16, 32)]


def align(maps, rois, images, size, conventions):
    options = {"levels": (2, 3, 4, 5), "size": size, "conventions": conventions}
    return pyramid_roi_align(FeatureTable.of(maps), rois, images, CANVAS, **options)


# FPN, section 4.2: 224 × 224 goes to P4, half that scale to P3.
@pytest.mark.parametrize(("side", "level"), [(224, 4), (112, 3), (223, 3), (0, 2), (2000, 5)])
def test_level_follows_scale(side, level):
    rois = np.float32([[0, 0, side, side]])
    assert np.asarray(assign_levels(rois, CANVAS, 2, 5, Conventions())).tolist() == [level]


@pytest.mark.parametrize("conventions", [Conventions(), TORCHVISION], ids=["aligned", "shifted"])
def test_values_and_gradient_equal_a_loop(compiled, conventions):
    rng = np.random.default_rng(0)
    maps = [rng.normal(size=(2, *shape, 3)).astype(np.float32) for shape in SHAPES]
    odd = [[0, 0, 480, 640], [-30, -30, 20, 20], [470, 630, 500, 700], [5, 5, 5, 5], [0, 0, 0, 0]]
    rois = np.vstack([slow.random_boxes(rng, 12, 480, 1, 400), np.float32(odd)])
    images = rng.integers(0, 2, len(rois), np.int32)
    upstream = rng.normal(size=(len(rois), 3, 3, 3)).astype(np.float32)
    expected, expected_gradients = np.zeros_like(upstream), [np.zeros_like(m) for m in maps]
    aligned = conventions.roi_sampling == "aligned"
    for n, (box, image) in enumerate(zip(rois, images, strict=True)):
        for level, i, j, row, column, weight in slow.roi_align_taps(box, SHAPES, 3, aligned):
            expected[n, i, j] += weight * maps[level][image, row, column]
            expected_gradients[level][image, row, column] += weight * upstream[n, i, j]
    variables = [keras.Variable(level) for level in maps]

    def both(rois, images):
        def forward():
            pooled = align([v.value for v in variables], rois, images, 3, conventions)
            return ops.sum(pooled * upstream), {"pooled": pooled}

        found, outputs = gradients(forward, variables, [])
        return [outputs["pooled"], *found]

    pooled, *found = compiled(both, rois, images)

    np.testing.assert_allclose(pooled, expected, atol=2e-4)
    for actual, wanted in zip(found, expected_gradients, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=2e-4)


def test_no_rois_give_no_features():
    maps = [ops.ones((1, *shape, 3)) for shape in SHAPES]
    pooled = align(maps, ops.zeros((0, 4)), ops.zeros((0,), "int32"), 7, Conventions())
    assert tuple(pooled.shape) == (0, 7, 7, 3)


def test_a_shape_pooled_and_pasted_comes_back_in_place(compiled):
    ys, xs = np.indices((480, 640)) + 0.5
    ellipse = ((ys - 201.3) / 31) ** 2 + ((xs - 408.6) / 47) ** 2 < 1
    box = np.float32([165.2, 355.7, 236.9, 462.1])
    maps = [
        ellipse.reshape(1, h, 480 // h, w, -1).mean(axis=(2, 4), dtype=np.float32)[..., None]
        for h, w in SHAPES
    ]

    (pooled,) = compiled(
        lambda *m: [align(m, ops.array(box[None]), ops.zeros((1,), "int32"), 28, Conventions())],
        *maps,
    )
    pasted = np.zeros_like(ellipse)
    mask = paste_mask(pooled[0, ..., 0], box, (480, 640))
    pasted[mask.window] = mask.pixels

    assert (pasted & ellipse).sum() / (pasted | ellipse).sum() > 0.98
    shift = np.argwhere(pasted).mean(axis=0) - np.argwhere(ellipse).mean(axis=0)
    assert np.abs(shift).max() < 0.1
