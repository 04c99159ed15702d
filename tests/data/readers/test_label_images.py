import numpy as np
import pytest

from mrcnn_fpn.errors import DataError


def blobs(*values, dtype=np.uint8):
    """A 4 x 4 square of each value, in a row."""
    ids = np.zeros((60, 80), dtype)
    for n, value in enumerate(values):
        ids[2:6, 5 * n : 5 * n + 4] = value
    return ids


def areas(files, dataset, image_id=0):
    return [(name, area) for name, _, area in files.objects(dataset, image_id)]


def test_three_hundred_ids_in_sixteen_bits(files):
    files.image("images/a.png")
    ids = np.kron(np.arange(1, 301).reshape(15, 20) * 200, np.ones((4, 4))).astype(np.uint16)
    files.image("labels/a.png", pixels=ids)
    masks, _ = files.load().load_mask(0)
    np.testing.assert_array_equal(masks @ (np.arange(1, 301) * 200), ids)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/a.jpg", "masks/a.tif"),
        ("images/site/a.png", "labels/site/a.png"),
        ("train_images/a.png", "train_masks/a_mask.png"),
        ("images/img_1.png", "masks/mask_1.png"),
        ("dapi/a.png", "masks/a.png"),
        ("a_img.tif", "a_masks.tif"),
        ("a.tif", "a_cp_masks.png"),
        ("a.jpg", "masks/a.jpg_mask.png"),
    ],
)
def test_layouts_of_label_images(files, image, label):
    path = files.image(image)
    files.image(label, pixels=blobs(3, 9, 3))
    dataset = files.load()
    assert [info["path"] for info in dataset.image_info] == [str(path)]
    assert areas(files, dataset) == [("object", 32), ("object", 16)]


@pytest.mark.parametrize(
    ("image", "mask", "name"),
    [
        ("a/images/a.png", "a/masks/x{}.png", "object"),
        ("images/a.png", "masks/a/{}.png", "object"),
        ("images/a.png", "masks/a_{}.png", "object"),
        ("images/a.png", "masks/a/Cat/{}.png", "Cat"),
        ("images/a.png", "annotations/a_Cat_{}.png", "Cat"),
    ],
)
def test_layouts_of_one_file_for_each_object(files, image, mask, name):
    files.image(image, "images/b.png")
    files.image("masks/b.png", pixels=blobs(1, 2, 3))
    files.image(mask.format(1), pixels=blobs(255, 255))
    files.image(mask.format(2), pixels=blobs(0, 1))
    dataset = files.load()
    assert areas(files, dataset) == [(name, 32), (name, 16)]
    assert len(files.objects(dataset, 1)) == 3


def test_masks_without_ids_give_an_object_for_each_region(files):
    files.image("images/a.png")
    files.image("masks/cat/a.png", pixels=blobs(255, 255))
    files.image("masks/dog/a.png", pixels=blobs(0, 0, 1))
    assert areas(files, files.load()) == [("cat", 16), ("cat", 16), ("dog", 16)]


def test_huge_ids_cost_no_more_than_small_ones(files):
    files.image("images/a.png")
    files.image("labels/a.tif", pixels=blobs(2**31 - 1, 5, dtype=np.int32))
    assert areas(files, files.load()) == [("object", 16)] * 2


def test_a_map_of_classes_is_not_taken_for_objects(files):
    files.image("images/a.png")
    files.image("labels/a.png", pixels=blobs(*[1, 2] * 6))
    with pytest.raises(DataError, match="classes or smoothed edges"):
        files.load()


def test_a_label_image_needs_an_image_of_its_own_size(files):
    files.image("images/a.png")
    files.image("labels/a.png", pixels=blobs(1, 2)[:50])
    with pytest.raises(DataError, match=r"is 80 x 60 pixels.*labels/a\.png says 80 x 50"):
        files.load()
    files.image("images/c.png", "labels/b.png")
    with pytest.raises(DataError, match=r"b\.png: its image is missing"):
        files.load()
