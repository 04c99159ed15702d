import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.problems import DataWarning
from mrcnn_fpn.data.splitting import record_split, shared_duplicates, split_dataset


def scene(seed, width=64):
    """Texture under the lighting that all the scenes share."""
    texture = gaussian_filter(np.random.default_rng(seed).normal(size=(64, width)), 2)
    return texture + np.linspace(0, 2, 64)[:, None]


class Pictures(Dataset):
    def __init__(self, pictures, names=None, rare=None):
        super().__init__()
        self.pictures, self.rare = pictures, rare
        self.add_class("x", 1, "common")
        self.add_class("x", 2, "rare")
        for n in range(len(pictures)):
            self.add_image("x", n, names[n] if names else None)
        self.prepare()

    def load_image(self, image_id):
        return self.pictures[image_id][..., None]

    def load_mask(self, image_id):
        return np.ones((64, 64, 1), bool), [2 if image_id == self.rare else 1]


def ids(dataset):
    return [info["id"] for info in dataset.image_info]


def test_the_split_is_seeded_complete_and_recorded(tmp_path):
    dataset = Pictures([scene(n) for n in range(40)])
    train, val = split_dataset(dataset)
    assert (len(val), sorted(ids(train) + ids(val))) == (4, list(range(40)))
    assert ids(split_dataset(dataset)[1]) == ids(val) != ids(split_dataset(dataset, seed=1)[1])
    assert len(split_dataset(dataset, 0.5, most=3)[1]) == 3
    record_split(train, val, tmp_path / "split.json")
    assert json.loads((tmp_path / "split.json").read_text())["val"] == [
        f"image {n}" for n in ids(val)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_turned_brightened_and_noisy_copies_stay_with_their_original(seed):
    noise = np.random.default_rng(0).normal(0, 0.03, (64, 64))
    originals = [scene(n) for n in range(10)]
    copies = [np.rot90(p)[::-1] for p in originals] + [p * 3 + 5 + noise for p in originals]
    train, val = split_dataset(Pictures(originals + copies), 0.2, seed)
    assert len(val) == 6
    assert {n % 10 for n in ids(train)}.isdisjoint(n % 10 for n in ids(val))


def test_frames_of_a_moving_camera_stay_together():
    frames = [scene(n, 96)[:, x : x + 64] for n in range(6) for x in (0, 6, 12, 18)]
    _, val = split_dataset(Pictures(frames), 0.15)
    assert (len(val), len({n // 4 for n in ids(val)})) == (4, 1)


@pytest.mark.parametrize("name", ["{}_jpg.rf.{:04x}.png", "{}_aug_{}.png", "clip{}_frame{:03}.png"])
def test_names_show_copies_that_no_longer_look_alike(name):
    names = [name.format(n // 3, n) for n in range(30)]
    _, val = split_dataset(Pictures([scene(n) for n in range(30)], names))
    assert (len(val), len({n // 3 for n in ids(val)})) == (3, 1)


def test_the_only_example_of_a_class_is_trained_on():
    dataset = Pictures([scene(n) for n in range(4)], rare=2)
    assert all(2 in ids(split_dataset(dataset, 0.5, seed)[0]) for seed in range(12))


def test_one_video_is_split_at_its_end_and_one_image_not_at_all():
    with pytest.warns(DataWarning, match="20 of the 20 images look alike"):
        assert ids(split_dataset(Pictures([scene(0)] * 20))[1]) == [18, 19]
    with pytest.warns(DataWarning, match="too few"):
        assert split_dataset(Pictures([scene(0)]))[1] is None


def test_duplicates_across_two_sets_are_paired():
    train = Pictures([scene(n) for n in range(5)])
    assert shared_duplicates(train, Pictures([scene(9), scene(3)[:, ::-1]])) == [(3, 1)]
