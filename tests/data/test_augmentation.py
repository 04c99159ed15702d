import numpy as np
import pytest

from mrcnn_fpn.data.augmentation import jitter_color, random_window, ssd_window
from mrcnn_fpn.data.examples import load_example
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask, expand_masks
from mrcnn_fpn.data.objects import Objects
from tests.data.scenes import Scenes, iou, random_scenes, settings


def objects_of(shape, *masks):
    return Objects.from_instances(Instances.from_masks(shape, masks, [1] * len(masks)))


def rectangle(top, left, height, width):
    return BoxMask(top, left, np.ones((height, width), bool))


def examples(count, dataset, **changes):
    rng, config = np.random.default_rng(0), settings(**changes)
    return [load_example(dataset, config, 0, augment=True, rng=rng) for _ in range(count)]


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("turns", [False, True])
def test_flips_and_turns_give_just_the_orientations_asked_for(flip, turns):
    dataset = random_scenes(1, (20, 30))
    mirrored = [dataset.load_image(0), dataset.load_image(0)[:, ::-1]][: 1 + flip]
    expected = {np.rot90(image, k).tobytes() for image in mirrored for k in range(1 + 3 * turns)}
    made = examples(50, dataset, AUGMENT_FLIP=flip, AUGMENT_TURNS=turns)
    assert {image.tobytes() for image, _ in made} == expected
    for image, found in made:
        np.testing.assert_array_equal(expand_masks(found.masks, found.shape), image > 0)


@pytest.mark.parametrize("scale", [0.5, 1.37, 2, 3])
def test_resized_masks_lie_on_the_resized_pixels(scale):
    changes = {"IMAGE_SCALE": scale, "TRAIN_CROP_SIZE": 64, "AUGMENT_TURNS": True}
    overlaps = [
        iou(mask, image[..., class_id - 1] > 127)
        for image, found in examples(10, random_scenes(1, (120, 180)), **changes)
        for mask, class_id in zip(
            expand_masks(found.masks, found.shape).transpose(2, 0, 1), found.class_ids, strict=True
        )
    ]
    assert np.median(overlaps) > 0.98


def test_scale_jitter_spans_its_range():
    sides = [image.shape[1] for image, _ in examples(60, random_scenes(1), AUGMENT_SCALE=(0.5, 2))]
    assert 45 <= min(sides) < 55
    assert 160 < max(sides) <= 180


def test_a_crop_trims_what_it_cuts_ignores_slivers_and_drops_the_rest():
    corner = np.zeros((20, 20), bool)
    corner[-3:] = corner[:, -3:] = True
    objects = objects_of(
        (200, 1000),
        rectangle(10, 10, 10, 10),
        rectangle(0, 45, 10, 10),
        rectangle(20, 49, 10, 10),
        BoxMask(40, 40, corner),  # Its box is in view, but none of its pixels.
        rectangle(100, 100, 10, 10),
        rectangle(30, 0, 3, 1000),
        BoxMask(20, 35, corner),
    )
    seen = objects.cropped((0, 0, 50, 50))
    assert seen.boxes.tolist() == [
        [10, 10, 20, 20],
        [0, 45, 10, 50],
        [20, 49, 30, 50],
        [30, 0, 33, 50],
        [37, 35, 40, 50],
    ]
    assert seen.ignore.tolist() == [False, False, True, False, True]
    assert objects.masks[1].shape == (10, 10)


def test_crops_see_the_edges_as_often_as_the_middle():
    rng, seen, empty = np.random.default_rng(0), np.zeros(400), objects_of((1, 400))
    for _ in range(3000):
        _, left, _, right = random_window(empty, (1, 100), rng)
        seen[left:right] += 1
    assert min(seen[0], seen[-1]) > 0.9 * seen[200]


def test_most_crops_of_a_sparse_image_hold_an_object():
    rng, objects = np.random.default_rng(0), objects_of((5000, 5000), rectangle(900, 4980, 20, 20))
    windows = [random_window(objects, (128, 128), rng) for _ in range(200)]
    assert 120 < sum(len(objects.cropped(window)) for window in windows) < 180
    assert len(set(windows)) > 100


def test_ssd_crops_keep_proportions_and_some_of_an_object():
    rng, objects = np.random.default_rng(0), objects_of((200, 300), rectangle(20, 30, 40, 40))
    windows = np.array([ssd_window(objects, (10, 20, 110, 220), rng) for _ in range(100)])
    heights, widths = (windows[:, 2:] - windows[:, :2]).T
    assert (windows[:, :2] >= (10, 20)).all()
    assert (windows[:, 2:] <= (110, 220)).all()
    assert np.abs(widths - 2 * heights).max() <= 1
    assert 30 <= heights.min() < 45
    assert all(len(objects.cropped(tuple(window))) for window in windows)


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_colour_changes_are_bounded_and_alike_for_bytes_and_floats(bands):
    image = np.random.default_rng(0).integers(60, 140, (16, 16, bands), dtype=np.uint8)
    gains = []
    for seed in range(30):
        as_bytes = jitter_color(image, 0.2, np.random.default_rng(seed))
        as_floats = jitter_color(image.astype(np.float32), 0.2, np.random.default_rng(seed))
        assert (as_bytes.dtype, as_floats.dtype) == (np.uint8, np.float32)
        np.testing.assert_allclose(as_bytes, as_floats, atol=0.51)
        gains.append(as_bytes.mean() / image.mean())
    assert 0.78 < min(gains) < 0.9
    assert 1.1 < max(gains) < 1.28


def test_pasted_objects_are_labelled_and_hide_what_lies_beneath():
    dataset = Scenes(random_scenes(1).scenes + random_scenes(2, (80, 70)).scenes)
    made = examples(40, dataset, AUGMENT_COPY_PASTE=1, AUGMENT_FLIP=True)
    assert max(len(found) for _, found in made) == 6
    for image, found in made:
        masks = expand_masks(found.masks, found.shape)
        assert masks.sum(axis=2).max() == 1
        for band in range(3):
            of_class = masks[..., found.class_ids == band + 1].any(axis=2)
            np.testing.assert_array_equal(of_class, image[..., band] > 0)


def test_a_class_is_not_pasted_where_it_is_unlabelled():
    dataset = Scenes([np.zeros((60, 90), int), *random_scenes(1).scenes])
    dataset.labelled_classes = lambda image_id: np.array([True, False, True, False])
    made = examples(20, dataset, AUGMENT_COPY_PASTE=1)
    assert {class_id for _, found in made for class_id in found.class_ids} == {2}
