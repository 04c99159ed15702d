import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from mrcnn_fpn import Config, MaskRCNN, evaluate, load_model
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError, DataError, WeightsError
from mrcnn_fpn.inference.preparation import frame_image
from mrcnn_fpn.visualize import draw_instances

UNSEEN = ShapesDataset(20, seed=1)
IMAGES = [UNSEEN.load_image(i)[: 128 - 9 * i, : 96 + 8 * i] for i in range(5)]


def assert_same(first, second):
    for key in ("boxes", "class_ids", "scores", "masks"):
        np.testing.assert_array_equal(first[key], second[key])


def circles(rows, columns, pitch=44):
    picture = Image.new("RGB", (columns * pitch, rows * pitch), (30, 40, 60))
    for row, column in np.ndindex(rows, columns):
        centre = (column + 0.5) * pitch, (row + 0.5) * pitch
        ImageDraw.Draw(picture).circle(centre, 15, (240, 200, 60))
    return np.asarray(picture)


def test_a_file_of_the_first_format_opens_whole_and_finds_unseen_shapes(shapes_model, shapes_file):
    np.testing.assert_equal(shapes_model._core.snapshot().tensors, load_file(shapes_file))
    assert evaluate(shapes_model, UNSEEN)["mask_ap"] > 0.85


def test_class_names_alone_rename_the_classes(shapes_file):
    assert load_model(shapes_file, CLASS_NAMES=["BG", "a", "b", "c"]).class_names[3] == "c"
    with pytest.raises(WeightsError, match="NUM_CLASSES is 2 here and 4"):
        load_model(shapes_file, CLASS_NAMES=["BG", "a"])


@pytest.mark.parametrize("count", [0, 1, 5])
def test_any_number_of_images_of_any_size_equals_single_calls(shapes_model, count):
    images = [image.copy() for image in IMAGES[:count]]
    results = shapes_model.detect(images)
    assert len(results) == count
    for image, original, result in zip(images, IMAGES, results, strict=False):
        assert_same(result, shapes_model.detect([original])[0])
        np.testing.assert_array_equal(image, original)
        assert result["masks"].shape == (*image.shape[:2], result.count)
        assert (np.diff(result["scores"]) <= 0).all()


@pytest.mark.parametrize("shape", [(1, 1), (17, 3000), (333, 501)])
@pytest.mark.parametrize("mode", ["none", "square"])
def test_odd_sizes_give_boxes_inside_the_image(shapes_file, shape, mode):
    model = load_model(shapes_file, IMAGE_RESIZE_MODE=mode, IMAGE_MIN_DIM=300, IMAGE_MAX_DIM=1000)
    image = circles(8, 70)[8 : 8 + shape[0], : shape[1]]
    (result,) = model.detect([image], min_confidence=0.05)
    assert result["masks"].shape == (*shape, result.count)
    assert (result["boxes"] >= 0).all()
    assert (result["boxes"][:, 2:] <= shape).all()
    assert result.count or min(shape) < 20


def test_nothing_found_has_the_usual_types(shapes_model):
    blank = np.full((70, 90, 3), 128, np.uint8)
    (result,) = shapes_model.detect([blank], min_confidence=0.99)
    kinds = {key: (value.shape, value.dtype.name) for key, value in result.items()}
    assert kinds == {
        "rois": ((0, 4), "int32"),
        "boxes": ((0, 4), "float32"),
        "class_ids": ((0,), "int32"),
        "scores": ((0,), "float32"),
        "masks": ((70, 90, 0), "bool"),
    }
    np.testing.assert_array_equal(draw_instances(blank, result), blank)


def test_1500_objects_are_all_found_in_one_pass_unless_the_user_caps_them(shapes_file):
    image = circles(30, 50)
    (result,) = load_model(shapes_file, TILING=False).detect([image])
    # The demo's model takes some gaps between circles for triangles.
    result = result.select(result["class_ids"] == 1)
    cells = (result["boxes"][:, :2] + result["boxes"][:, 2:]) / 2 // 44
    assert result.count == len(np.unique(cells, axis=0)) == 1500

    with pytest.warns(UserWarning, match="DETECTION_MAX_INSTANCES"):
        (capped,) = load_model(shapes_file, DETECTION_MAX_INSTANCES=7).detect([image[:264, :264]])
    assert capped.count == 7


def test_threads_get_the_serial_results_and_sizes_compile_nothing_new(shapes_model):
    serial = shapes_model.detect(IMAGES)
    stages = shapes_model._core.predictor.stages
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda image: shapes_model.detect([image])[0], IMAGES * 4))
    before = stages.compilations
    shapes_model.detect([circles(rows, 7 - rows) for rows in range(1, 7)])
    assert stages.compilations == before
    for first, second in zip(serial * 4, threaded, strict=True):
        assert_same(first, second)


@pytest.mark.parametrize("scale", [0.37, 1, 2.5])
def test_a_box_survives_resizing_and_padding(scale):
    image = np.zeros((333, 501), np.uint8)
    image[100:180, 250:420] = 255
    frame = frame_image(
        image, Config(IMAGE_SCALE=scale, MEAN_PIXEL=0, STD_PIXEL=255), Conventions()
    )
    seen = frame.molded[..., 0]
    centre = (np.indices(seen.shape) + 0.5).reshape(2, -1) @ seen.ravel() / seen.sum()
    sides = np.array([seen.max(axis=1).sum(), seen.max(axis=0).sum()])
    box = np.concatenate([centre - sides / 2, centre + sides / 2])
    np.testing.assert_allclose(
        frame.restore(box[None], Conventions()), [[100, 250, 180, 420]], atol=0.1
    )


def test_the_functional_graph_gives_the_same_detections(shapes_model):
    image = UNSEEN.load_image(0)
    (result,) = shapes_model.detect([image])
    found = shapes_model.activations(image, ["mrcnn_detection", "P3", "objectness2"])
    rows = found["mrcnn_detection"][: result.count + 1]
    np.testing.assert_allclose(rows[:, 5], [*result["scores"], 0], atol=1e-4)
    np.testing.assert_allclose(rows[:-1, :4] * 127 + [0, 0, 1, 1], result["boxes"], atol=0.01)
    assert found["P3"].shape == (16, 16, 32)
    assert found["objectness2"].shape == (32, 32, 3)


def test_a_saved_model_opens_whole(shapes_model, shapes_file):
    model = load_model(shapes_file)
    assert model.class_names == ["BG", "circle", "square", "triangle"]
    assert list(model.config.RPN_ANCHOR_SCALES) == list(shapes_model.config.RPN_ANCHOR_SCALES)
    assert_same(model.detect(IMAGES[:1])[0], shapes_model.detect(IMAGES[:1])[0])


def test_changed_settings_are_followed_or_refused(shapes_file):
    config = Config()
    model = MaskRCNN(config=config)
    model.load_weights(shapes_file)
    image = circles(2, 2)
    assert model.detect([image])[0].count >= 4
    config.DETECTION_MIN_CONFIDENCE = 1.0
    assert model.detect([image])[0].count == 0
    model.config.NUM_CLASSES = 9
    with pytest.raises(ConfigError, match="NUM_CLASSES"):
        model.detect([image])


def test_a_model_with_no_weights_neither_detects_nor_saves(tiny_config, tmp_path):
    model = MaskRCNN(config=tiny_config())
    assert model.keras_model.count_params() > 0
    with pytest.raises(WeightsError, match="no weights were loaded or trained"):
        model.detect(IMAGES)
    with pytest.raises(WeightsError, match="no weights were loaded or trained"):
        model.save(tmp_path / "model.safetensors")


def test_one_image_outside_a_list_is_named(shapes_model):
    with pytest.raises(DataError, match="list of images"):
        shapes_model.detect(IMAGES[0])


def test_damaged_and_newer_files_are_named(shapes_file, tmp_path):
    cut, newer, odd = (tmp_path / f"{name}.safetensors" for name in ("cut", "newer", "odd"))
    cut.write_bytes(shapes_file.read_bytes()[:-100])
    with safe_open(shapes_file, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(shapes_file), newer, {**metadata, "format_version": "99"})
    header = json.loads(metadata["mrcnn_fpn"])
    header["settings"]["POOL_SIZE"] = "seven"
    save_file(load_file(shapes_file), odd, {**metadata, "mrcnn_fpn": json.dumps(header)})

    for path, message in ((cut, "cut short"), (newer, "version 99"), (odd, "POOL_SIZE")):
        with pytest.raises(WeightsError, match=message):
            load_model(path)
