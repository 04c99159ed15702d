import threading

import numpy as np
import pytest
import tifffile

from mrcnn_fpn.data.batches import Loader
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import ConfigError, DataError
from tests.data.scenes import Scenes, iou, pasted, random_scenes, settings

EVERYTHING = {
    "AUGMENT_FLIP": True,
    "AUGMENT_TURNS": True,
    "AUGMENT_SCALE": (0.8, 1.25),
    "AUGMENT_COLOR": 0.2,
    "AUGMENT_SSD_CROP": 0.5,
    "AUGMENT_COPY_PASTE": 0.5,
}


def take(count, dataset, config, **options):
    with Loader(dataset, config, **options) as loader:
        return [next(loader) for _ in range(count)]


def test_a_plain_batch_holds_the_image_and_its_objects():
    scene = np.zeros((40, 70), int)
    scene[5:15, 20:50] = 2
    (batch,) = take(1, Scenes([scene]), settings(IMAGE_SCALE=2, IMAGES_PER_GPU=3))
    assert {name: (array.shape, array.dtype.name) for name, array in batch.items()} == {
        "images": ((3, 96, 160, 3), "uint8"),
        "windows": ((3, 4), "float32"),
        "boxes": ((3, 16, 4), "float32"),
        "class_ids": ((3, 16), "int32"),
        "valid": ((3, 16), "bool"),
        "ignore": ((3, 16), "bool"),
        "has_mask": ((3, 16), "bool"),
        "masks": ((3, 16, 56, 56), "uint8"),
        "labelled_classes": ((3, 4), "bool"),
    }
    assert batch["windows"][0].tolist() == [0, 0, 80, 140]
    assert batch["boxes"][batch["valid"]].tolist() == [[10, 40, 30, 100]] * 3
    assert batch["class_ids"][0, 0] == 2
    assert (batch["masks"][:, 0] == 255).all()
    np.testing.assert_array_equal(
        batch["images"][0, :80, :140, 1] > 127, np.kron(scene, np.ones((2, 2))) > 0
    )


@pytest.mark.parametrize("workers", [1, 4])
def test_batches_depend_on_the_seed_and_number_alone(workers):
    def run(count, start=0, **changes):
        def transform(batch, rngs):
            return {**batch, "drawn": [rng.random(3) for rng in rngs]}

        config = settings(TRAIN_CROP_SIZE=48, **EVERYTHING, **changes)
        return take(count, random_scenes(5), config, start=start, transform=transform)

    straight = run(9)
    np.testing.assert_equal(run(9, WORKERS=workers), straight)
    np.testing.assert_equal(run(4, start=5, WORKERS=workers), straight[5:])
    assert not np.array_equal(run(1, SEED=1)[0]["images"], straight[0]["images"])


@pytest.mark.parametrize("workers", [0, 1, 4, None])
def test_each_pass_takes_every_image_once_and_reads_it_once(workers):
    dataset = Scenes([np.zeros((10 + i, 20), int) for i in range(7)])
    batches = take(7, dataset, settings(WORKERS=workers))
    first, second = np.concatenate([b["windows"][:, 2] for b in batches]).reshape(2, 7).tolist()
    assert sorted(first) == sorted(second) == list(range(10, 17))
    assert first != second
    assert sorted(dataset.loads) == list(range(7))


@pytest.mark.parametrize("workers", [0, 1, 4])
@pytest.mark.parametrize("error", [KeyError("lost"), StopIteration("lost"), DataError("lost")])
def test_a_failure_names_the_image_and_stops_the_workers(workers, error):
    class Broken(Scenes):
        def load_instances(self, image_id):
            if image_id == 2:
                raise error
            return super().load_instances(image_id)

    before = set(threading.enumerate())
    loader = Loader(Broken(random_scenes(4).scenes), settings(WORKERS=workers))
    with pytest.raises(DataError, match=r"scene2\.png.*lost"):
        list(zip(range(2), loader, strict=False))
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def test_an_empty_dataset_or_a_wrong_class_count_is_refused():
    with pytest.raises(DataError, match="no images"):
        Loader(Scenes([]), settings())
    with pytest.raises(ConfigError, match=r"NUM_CLASSES is 3.* 4 classes"):
        Loader(random_scenes(1), settings(NUM_CLASSES=3))


def test_images_without_objects_stay_as_negatives():
    for batch in take(
        5, Scenes([np.zeros((50, 50), int)]), settings(TRAIN_CROP_SIZE=32, **EVERYTHING)
    ):
        assert batch["images"].shape == (2, 32, 32, 3)
        assert batch["valid"].shape == (2, 16)
        assert not (batch["valid"] | batch["ignore"]).any()


@pytest.mark.parametrize(("cap", "taught"), [(None, 499), (100, 100)])
def test_crowds_and_the_surplus_over_a_cap_are_ignored(cap, taught):
    class Crowded(Scenes):
        def load_instances(self, image_id):
            masks = [BoxMask(i // 25 * 3, i % 25 * 3, np.ones((2, 2), bool)) for i in range(500)]
            return Instances.from_masks((60, 90), masks, [-1] + [1] * 499)

    (batch,) = take(1, Crowded(random_scenes(1).scenes), settings(MAX_GT_INSTANCES=cap))
    assert batch["valid"].shape == (2, 512)
    assert batch["valid"].sum(axis=1).tolist() == [taught] * 2
    assert batch["ignore"].sum(axis=1).tolist() == [500 - taught] * 2
    assert batch["ignore"][:, 0].all()
    assert not (batch["valid"] & batch["ignore"]).any()


@pytest.mark.parametrize(("shape", "scale"), [((60, 90), 2), ((400, 600), 0.3), ((120, 180), 1)])
@pytest.mark.parametrize("crop", [None, 96])
def test_masks_and_boxes_follow_the_pixels_through_every_change(shape, scale, crop):
    changes = {**EVERYTHING, "AUGMENT_COPY_PASTE": 0, "AUGMENT_COLOR": 0}
    config = settings(IMAGE_SCALE=scale, TRAIN_CROP_SIZE=crop, **changes)
    overlaps, shifts = [], []
    for batch in take(12, random_scenes(3, shape), config):
        assert not crop or max(batch["images"].shape[1:3]) <= crop
        for row, slot in zip(*np.nonzero(batch["valid"]), strict=True):
            seen = batch["images"][row, ..., batch["class_ids"][row, slot] - 1] > 127
            mask = pasted(batch, row, slot)
            overlaps.append(iou(seen, mask))
            shifts.append(np.argwhere(seen).mean(axis=0) - np.argwhere(mask).mean(axis=0))
        for row, band in np.argwhere((batch["images"] > 127).sum(axis=(1, 2)) > 8):
            assert band + 1 in batch["class_ids"][row]
    assert min(overlaps) > 0.85
    assert np.mean(overlaps) > 0.98
    assert np.abs(shifts).mean() < 0.1


@pytest.mark.parametrize("mini", [True, False])
def test_small_masks_keep_rectangles_discs_and_thin_lines(mini):
    y, x = np.mgrid[:600, :600]
    disc, line = (y - 299.5) ** 2 + (x - 299.5) ** 2 < 300**2, (y == x) | (y == x + 1)
    dataset = Scenes([np.ones((30, 600), int), disc * 1, line * 1])
    (batch,) = take(1, dataset, settings(IMAGES_PER_GPU=3, USE_MINI_MASK=mini), shuffle=False)
    assert batch["masks"].shape[2:] == ((56, 56) if mini else (224, 224))
    assert (batch["masks"][0, 0] == 255).all()
    assert iou(pasted(batch, 1, 0)[:600, :600], disc) > (0.99 if mini else 0.997)
    assert (batch["masks"][2, 0].diagonal() > 127).all()


def test_boxes_without_masks_are_taught_without_masks():
    for batch in take(4, random_scenes(2, with_masks=False), settings(**EVERYTHING)):
        assert batch["valid"].any()
        assert not batch["has_mask"].any()


def test_tall_images_share_batches_and_still_come_once_a_pass():
    dataset = Scenes([np.zeros((8, 8), int)] * 41)
    for image_id, info in enumerate(dataset.image_info):
        info.update(height=20 if image_id < 15 else 10, width=15)
    loader = Loader(dataset, settings(IMAGES_PER_GPU=4))
    batches = np.array([loader.image_ids(number) for number in range(41)])
    assert (np.sort(batches.reshape(4, 41)) == np.arange(41)).all()
    tall = batches < 15
    assert np.count_nonzero(tall.any(axis=1) != tall.all(axis=1)) <= 7
    assert np.count_nonzero(np.diff(tall[:, 0])) > 10


def test_turned_whole_images_share_one_shape_in_a_batch():
    config = settings(AUGMENT_TURNS=True, AUGMENT_SCALE=(0.5, 1), IMAGES_PER_GPU=4)
    windows = np.array([batch["windows"] for batch in take(10, random_scenes(4), config)])
    assert (windows == windows[:, :1]).all()
    assert set(windows[:, 0, 2] > windows[:, 0, 3]) == {True, False}


@pytest.mark.parametrize("options", [{"augment": False}, {"no_augmentation_sources": ["scenes"]}])
def test_validation_and_spared_sources_are_left_unchanged(options):
    dataset = random_scenes(1)
    for batch in take(4, dataset, settings(**EVERYTHING), **options):
        np.testing.assert_array_equal(batch["images"][0, :60, :90], dataset.load_image(0))


@pytest.mark.parametrize("shape", [(1, 1), (17, 3000), (333, 501)])
@pytest.mark.parametrize("mode", ["square", "crop"])
def test_odd_sizes_keep_their_boxes_inside(shape, mode):
    sizes = {"IMAGE_SCALE": None, "IMAGE_MIN_DIM": 64, "IMAGE_MAX_DIM": 128}
    config = settings(IMAGE_RESIZE_MODE=mode, **sizes, **EVERYTHING)
    for batch in take(4, Scenes([np.ones(shape, int)]), config):
        assert mode == "square" or batch["images"].shape[1:3] == (64, 64)
        assert batch["valid"].any(axis=1).all()
        assert (batch["boxes"] >= 0).all()
        assert (batch["boxes"][..., 2:] <= batch["windows"][:, None, 2:]).all()


def test_every_band_of_a_16_bit_file_reaches_the_batch(tmp_path):
    pixels = np.random.default_rng(0).integers(4096, size=(40, 50, 5), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "bands.tif", pixels)
    dataset = Dataset()
    dataset.add_image("files", 0, tmp_path / "bands.tif")
    dataset.prepare()
    config = settings(NUM_CLASSES=1, IMAGE_CHANNEL_COUNT=5, INTENSITY_RANGE=[(0, 4095 / 65535)])
    (batch,) = take(1, dataset, config)
    np.testing.assert_allclose(batch["images"][0, :40, :50], pixels * (255 / 4095), atol=1e-3)
    with pytest.raises(DataError, match=r"bands\.tif.*5 band"):
        take(1, dataset, settings(NUM_CLASSES=1))


@pytest.mark.parametrize("seed", range(60, 110))
def test_any_mix_of_specks_sizes_and_settings_gives_sound_batches(seed):
    rng = np.random.default_rng(seed)
    shapes = rng.choice([1, 2, 7, 33, 150, 400], (3, 2))
    scenes = [rng.choice(4, shape, p=[0.99, 0.008, 0.0019, 0.0001]) for shape in shapes]
    scale, crop = float(rng.choice([0.02, 0.3, 1, 1.7])), [None, 32, 50][seed % 3]
    config = settings(IMAGE_SCALE=scale, TRAIN_CROP_SIZE=crop, **EVERYTHING)
    own = (lambda image, labels: (image[::-1], labels[::-1])) if seed % 4 == 0 else None
    for batch in take(4, Scenes(scenes), config, augmentation=own):
        boxes = batch["boxes"][batch["valid"] | batch["ignore"]]
        assert (boxes[:, 2:] > boxes[:, :2]).all()
        assert (boxes >= 0).all()
        assert (batch["boxes"][..., 2:] <= batch["windows"][:, None, 2:]).all()
        assert (batch["has_mask"] == batch["valid"]).all()
        assert (batch["masks"][batch["valid"]].max(axis=(1, 2), initial=0) > 127).all()
