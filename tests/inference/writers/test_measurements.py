import csv
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from skimage import draw
from skimage.measure import regionprops

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference.writers import measure, write_csv
from tests.inference.fakes import result_of, ring_and_pair


def written(tmp_path, columns):
    write_csv(tmp_path / "a.csv", columns)
    with open(tmp_path / "a.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(5))
def test_measurements_equal_scikit_images(seed):
    rng = np.random.default_rng(seed)
    image, mask = rng.integers(0, 60000, (80, 90, 2), np.uint16), np.zeros((80, 90), np.uint8)
    mask[draw.ellipse(40, 45, *rng.uniform(4, 35, 2), rotation=rng.uniform(0, 3))] = 1
    mask[rng.random(mask.shape) < 0.03] = 0
    table = measure(result_of(mask.shape, [BoxMask.tight(mask)]), image, pixel_size=(0.25, 0.5))
    (region,), (scaled,) = regionprops(mask, image), regionprops(mask, spacing=(0.5, 0.25))
    expected = {
        "area": region.area,
        "centroid_x": region.centroid[1] + 0.5,
        "centroid_y": region.centroid[0] + 0.5,
        "perimeter": region.perimeter_crofton,
        "major_axis": region.axis_major_length,
        "minor_axis": region.axis_minor_length,
        "mean_intensity": region.intensity_mean.mean(),
        "mean_band_2": region.intensity_mean[1],
        "area_um2": scaled.area,
        "major_axis_um": scaled.axis_major_length,
        "minor_axis_um": scaled.axis_minor_length,
    }
    assert {name: table[name][0] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_disc_on_oblong_pixels_has_its_true_size(tmp_path):
    mask = np.zeros((100, 200), np.uint8)
    mask[draw.ellipse(50, 100, 40, 80)] = 1
    calibration = {"resolution": (4, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", mask, imagej=True, **calibration)
    table = measure(result_of(mask.shape, [BoxMask.tight(mask)]), tmp_path / "a.tif")
    found = [table[name][0] for name in ("area_um2", "perimeter_um", "minor_axis_um")]
    assert found == pytest.approx([np.pi * 400, np.pi * 40, 40], rel=0.01)


def test_no_data_is_left_out_of_the_mean_and_an_unknown_mean_is_an_empty_cell(tmp_path):
    image = np.full((20, 30), np.nan, np.float32)
    image[1, 2:4] = -1, -4
    table = written(tmp_path, measure(ring_and_pair(), image))
    assert [row["mean_intensity"] for row in table] == ["-2.5", ""]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1+1"])
def test_class_name_that_looks_like_a_formula_stays_text(tmp_path, name):
    result = replace(ring_and_pair(), class_names=["BG", name, 'a "猫",\nb'])
    table = written(tmp_path, measure(result))
    assert [row["class"] for row in table] == [f"'{name}", 'a "猫",\nb']


def test_no_objects_no_masks_and_empty_masks_make_tables(tmp_path):
    image = np.ones((20, 30), np.uint8)
    assert written(tmp_path, measure(result_of((20, 30), []), image, pixel_size=(1, 1))) == []
    boxes = measure(replace(ring_and_pair(), box_masks=None), image)
    assert ("area" in boxes, boxes["centroid_x"].tolist()) == (False, [6.5, 26])
    empty = replace(ring_and_pair(), box_masks=[BoxMask.tight(np.zeros((2, 2)))] * 2)
    assert [row["area"] for row in written(tmp_path, measure(empty, image))] == ["0", "0"]


def test_image_of_another_size_is_refused():
    with pytest.raises(DataError, match=r"\(30, 20\)"):
        measure(ring_and_pair(), np.zeros((30, 20), np.uint8))
