import numpy as np
import pytest
from safetensors.numpy import save_file

from mrcnn_fpn import Config, Dataset, hardware
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.errors import DataError


class Boxes(Dataset):
    """Images of `frames` pixels, each with `count` boxes of about `sides` (height, width)."""

    def __init__(self, frames, sides, count, paint):
        super().__init__()
        self.sides, self.count, self.paint = sides, count, paint
        self.add_class("boxes", 1, "thing")
        for index, frame in enumerate(frames):
            self.add_image("boxes", index, None, frame=frame)
        self.prepare()

    def load_image(self, image_id):
        return self.paint(np.random.default_rng(image_id), self.image_info[image_id]["frame"])

    def load_instances(self, image_id):
        frame, rng = self.image_info[image_id]["frame"], np.random.default_rng(image_id)
        sides = np.asarray(self.sides(frame)) * rng.uniform(0.8, 1.25, (self.count, 1))
        corners = rng.random((self.count, 2)) * (frame - sides)
        boxes, ones = np.hstack([corners, corners + sides]), np.ones(self.count, np.int32)
        return Instances((frame, frame), boxes.astype("f4"), ones, ones < 0, [None] * self.count)


def twelve_bit(rng, side):
    return rng.integers(100, 4000, (side, side), np.uint16)


def five_bands(rng, side):
    return rng.random((side, side, 5), np.float32) * 40


def photo(rng, side):
    sky = np.linspace(200, 0, side)[:, None, None] + np.array([0, 20, 50])
    return np.broadcast_to(sky, (side, side, 3)).astype(np.uint8)


@pytest.fixture(autouse=True)
def laptop(monkeypatch):
    monkeypatch.setattr(hardware, "processor_count", lambda: 4)
    monkeypatch.setattr(hardware, "has_native_bfloat16", lambda: False)
    monkeypatch.setattr(hardware, "may_have_gpu", lambda: False)


@pytest.mark.parametrize("side", [6, 15, 40])
def test_small_cells_keep_one_scale_that_the_anchors_cover(side):
    config = Config.from_dataset(Boxes([300, 500], lambda _: (side, side), 30, twelve_bit))
    seen = side * config.IMAGE_SCALE
    assert 24 <= seen <= 48
    assert any(0.7 <= scale / seen <= 1.42 for scale in config.RPN_ANCHOR_SCALES)
    assert config.AUGMENT_TURNS
    assert config.INTENSITY_RANGE[0][1] == pytest.approx(4000 / 65535, rel=0.02)
    assert set(config.reasons) == set(config.explicit())


def test_photos_of_any_resolution_are_brought_to_one_size_and_stay_upright():
    config = Config.from_dataset(Boxes([400, 900, 2000], lambda n: (n / 2, n / 4), 2, photo))
    sides = [side * image_scale((side, side), config) for side in (400, 2000)]
    assert sides[0] == pytest.approx(sides[1])
    assert not config.AUGMENT_TURNS


def test_bands_and_wires_are_noticed():
    config = Config.from_dataset(Boxes([300], lambda _: (8, 100), 9, five_bands))
    assert (config.IMAGE_CHANNEL_COUNT, config.TRAIN_LAYERS) == (5, "all")
    assert max(config.RPN_ANCHOR_RATIOS) > 2


def test_more_time_buys_a_larger_model_and_the_user_has_the_last_word():
    data = Boxes([300], lambda _: (20, 20), 9, twelve_bit)
    assert Config.from_dataset(data, minutes=5).BACKBONE == "resnet18"
    assert Config.from_dataset(data, minutes=5000).BACKBONE == "resnet50"
    config = Config.from_dataset(data, BACKBONE="resnet34", IMAGE_MIN_DIM=256)
    assert (config.BACKBONE, config.IMAGE_SCALE) == ("resnet34", None)
    assert config.is_fixed("BACKBONE")
    assert not config.is_fixed("RPN_ANCHOR_SCALES")


def test_data_with_no_objects_is_refused():
    with pytest.raises(DataError, match="has an object"):
        Config.from_dataset(Boxes([64], lambda _: (8, 8), 0, photo))


def test_a_backbones_file_gets_the_choices_that_its_name_gets(tmp_path):
    save_file({"conv1.weight": np.zeros(1)}, path := tmp_path / "resnet18.safetensors")
    cells = Boxes([256] * 4, lambda _: (20, 20), 10, twelve_bit)
    by_file = Config.from_dataset(cells, WEIGHTS=str(path)).explicit()
    assert by_file == Config.from_dataset(cells).explicit() | {"WEIGHTS": str(path)}
