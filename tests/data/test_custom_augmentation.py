import numpy as np
import pytest
from scipy import ndimage

from mrcnn_fpn.data.batches import Loader
from mrcnn_fpn.data.examples import load_example
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask, expand_masks
from mrcnn_fpn.errors import ConfigError
from tests.data.scenes import Scenes, iou, random_scenes, settings


@pytest.fixture(scope="module")
def iaa():
    return pytest.importorskip("imgaug.augmenters")


GEOMETRY = {
    "flip": lambda iaa: iaa.Fliplr(0.5),
    "turn": lambda iaa: iaa.Rot90((1, 3), keep_size=False),
    "crop": lambda iaa: iaa.Crop(percent=(0.05, 0.15)),
    "fixed crop": lambda iaa: iaa.CropToFixedSize(150, 100),
    "pad": lambda iaa: iaa.CropAndPad(percent=(-0.1, 0.2)),
    "resize": lambda iaa: iaa.Resize((0.7, 1.5)),
    "affine": lambda iaa: iaa.Affine(rotate=(-40, 40), shear=(-10, 10), scale=(0.8, 1.1)),
    "perspective": lambda iaa: iaa.PerspectiveTransform(0.08),
    "elastic": lambda iaa: iaa.ElasticTransformation(alpha=200, sigma=12),
    "nested": lambda iaa: iaa.SomeOf(
        (1, 3),
        [iaa.Flipud(1), iaa.Sometimes(0.8, iaa.Rot90(1)), iaa.GaussianBlur(1), iaa.Add(20)],
        random_order=True,
    ),
}


@pytest.mark.parametrize("name", GEOMETRY)
def test_imgaug_moves_masks_with_pixels(iaa, name):
    dataset, config, augmenter = random_scenes(1, (120, 180)), settings(), GEOMETRY[name](iaa)
    rng, changed = np.random.default_rng(0), False
    for _ in range(4):
        image, found = load_example(dataset, config, 0, augmentation=augmenter, rng=rng)
        changed |= not np.array_equal(image, dataset.load_image(0))
        masks = expand_masks(found.masks, image.shape[:2])
        assert len(found) == 3
        for index, class_id in enumerate(found.class_ids):
            assert iou(masks[..., index], image[..., class_id - 1] > 137) > 0.92
    assert changed


def test_imgaug_is_seeded_whatever_the_workers(iaa):
    augmenter = iaa.Sequential([iaa.Affine(rotate=(-90, 90)), iaa.AdditiveGaussianNoise(scale=9)])

    def run(workers, start):
        config = settings(WORKERS=workers)
        with Loader(random_scenes(1), config, augmentation=augmenter, start=start) as loader:
            return [next(loader) for _ in range(start, 4)]

    straight = run(0, 0)
    np.testing.assert_equal(run(3, 2), straight[2:])
    assert not np.array_equal(straight[0]["boxes"], straight[1]["boxes"])


def test_imgaug_takes_images_of_many_bands_and_no_objects(iaa):
    class Bands(Scenes):
        def load_image(self, image_id):
            return np.linspace(0, 1, 20 * 30 * 5).reshape(20, 30, 5)

    dataset, config = Bands([np.zeros((20, 30), int)]), settings(IMAGE_CHANNEL_COUNT=5)
    image, found = load_example(dataset, config, 0, augmentation=iaa.Fliplr(1))
    np.testing.assert_allclose(image, dataset.load_image(0)[:, ::-1] * 255, atol=1e-3)
    assert len(found) == 0


def test_a_function_keeps_overlaps_and_bare_boxes_and_drops_what_it_crops_out():
    class Overlapping(Scenes):
        def load_instances(self, image_id):
            square = np.ones((10, 10), bool)
            masks = [BoxMask(0, 0, square), BoxMask(5, 5, square), BoxMask(40, 70, square), None]
            boxes = np.float32([*(mask.box for mask in masks[:3]), (2, 3, 12, 9)])
            return Instances((60, 90), boxes, np.int32([1, 2, 3, 1]), np.zeros(4, bool), masks)

    def crop_and_flip(image, labels):
        return image[:30, 49::-1], labels[:30, 49::-1]

    dataset, config = Overlapping(random_scenes(1).scenes), settings(AUGMENT_TURNS=True)
    image, found = load_example(dataset, config, 0, augmentation=crop_and_flip)
    np.testing.assert_array_equal(image, dataset.load_image(0)[:30, 49::-1])
    assert found.boxes.tolist() == [[0, 40, 10, 50], [5, 35, 15, 45], [2, 41, 12, 47]]
    assert found.class_ids.tolist() == [1, 2, 1]
    assert [mask and mask.area for mask in found.masks] == [100, 100, None]


def test_a_function_gets_the_seeded_generator_and_cannot_spoil_the_cache():
    def brighten(image, labels, rng):
        image[0, 0] += np.uint8(rng.integers(1, 99))
        return image, labels

    with Loader(random_scenes(1), settings(), augmentation=brighten) as loader:
        first = loader.batch(0)
        assert first["images"][0, 0, 0, 0] > 0
        np.testing.assert_equal(loader.batch(0), first)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("flip", "imgaug augmenter or a function"),
        (lambda image: image, r"take \(image, labels\)"),
        (lambda image, labels: image, "returned ndarray"),
        (lambda image, labels: (image[:20], labels), "one height and width"),
        (lambda image, labels: (image / 255, labels), "0-255"),
        (lambda image, labels: (image, labels > 0), "nearest"),
        (lambda image, labels: (image, ndimage.rotate(labels, 9, reshape=False)), "nearest"),
    ],
)
def test_a_function_that_breaks_the_contract_is_refused(function, message):
    with pytest.raises(ConfigError, match=message):
        load_example(random_scenes(1), settings(), 0, augmentation=function)
