import threading
import time

import numpy as np
import pytest

from mrcnn_fpn.data import cache
from mrcnn_fpn.data.resizing import resize_pixels
from mrcnn_fpn.errors import DataError
from tests.data.scenes import Scenes, random_scenes, settings


def read_twice(dataset):
    sources = cache.SourceCache(dataset, settings())
    for image_id in [*dataset.image_ids] * 2:
        crop = sources[image_id].read((5, 10, 50, 70))
        np.testing.assert_array_equal(
            crop.argmax(axis=2), (dataset.scenes[image_id][5:50, 10:70] - 1).clip(0)
        )
    return dataset.loads


def test_images_past_the_budget_are_read_again(monkeypatch):
    monkeypatch.setattr(cache, "MEMORY_BYTES", 45_000)
    assert read_twice(random_scenes(4)) == [0, 1, 2, 3, 2, 3]


def test_large_images_are_decoded_once_into_a_bounded_scratch_file(monkeypatch):
    monkeypatch.setattr(cache, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(cache, "LARGE_BYTES", 10_000)
    monkeypatch.setattr(cache, "SCRATCH_BYTES", 3 * 60 * 90 * 3)
    assert read_twice(random_scenes(4)) == [0, 1, 2, 3, 3]


def test_photos_are_held_shrunk_with_the_pixels_that_detection_sees():
    scene = random_scenes(1, (600, 900)).scenes[0]
    scene[scene == 3], scene[0, 0] = 0, 3
    dataset = Scenes([scene])
    source = cache.SourceCache(dataset, settings(IMAGE_SCALE=0.1))[0]
    np.testing.assert_array_equal(source.pixels(), resize_pixels(dataset.load_image(0), (60, 90)))
    np.testing.assert_allclose(source.objects.boxes[2], [0, 0, 0.1, 0.1])
    assert source.objects.on_grid(2).area == 1
    assert max(max(mask.shape) for mask in source.objects.masks) <= 112


def test_labels_of_another_size_are_refused():
    dataset = random_scenes(1)
    dataset.load_image = lambda image_id: np.zeros((90, 60), np.uint8)
    with pytest.raises(DataError, match=r"60 x 90.*90 x 60"):
        cache.SourceCache(dataset, settings())[0]


def test_a_users_dataset_is_called_by_one_thread_at_a_time():
    class SharedHandle(Scenes):
        def load_image(self, image_id):
            self.position = image_id
            time.sleep(0.01)
            return super().load_image(self.position)

    dataset = SharedHandle(random_scenes(4).scenes)
    sources = cache.SourceCache(dataset.subset(range(4)), settings(WORKERS=None))
    threads = [threading.Thread(target=sources.__getitem__, args=[i]) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(dataset.loads) == [0, 1, 2, 3]
