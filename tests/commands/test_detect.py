import argparse
import csv
import json
import os
import shutil
import sys
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import mrcnn_fpn
from mrcnn_fpn.commands import detect as command
from mrcnn_fpn.commands import framework
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.inference import video
from mrcnn_fpn.inference.record import Record
from tests.inference.fakes import CELL, OTHER, PatchModel

ALL_FORMATS = [word for kind in command.FORMATS for word in ("--format", kind)]


@pytest.fixture
def model(tmp_path, monkeypatch):
    model = PatchModel()
    monkeypatch.setitem(vars(mrcnn_fpn), "load_model", lambda path, **settings: model)
    monkeypatch.setattr(framework, "load_framework", lambda: None)
    monkeypatch.chdir(tmp_path)
    Path("model.safetensors").write_bytes(b"weights")
    return model


def detect(*words, out="out"):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args(["model.safetensors", *words, "--out", out]))


def squares(count, value=CELL):
    pixels = np.zeros((32, 96), np.uint8)
    for index in range(count):
        pixels[8:16, 16 * index : 16 * index + 8] = value
    return pixels


def save(path, count, value=CELL):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(squares(count, value)).save(path)


def table(name, out="out"):
    with open(Path(out, name), encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        return list(csv.DictReader(file))


def counts(out="out"):
    return {row["image"]: int(row["count"]) for row in table("counts.csv", out)}


def files(out="out"):
    paths = (path for path in Path(out).rglob("[!.]*") if path.is_file())
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


def test_default_formats_are_a_dataset_tables_and_pictures(model):
    save("in/a2.png", 2)
    save("in/a10.png", 0)
    save("in/deep/猫 é.png", 1, OTHER)
    assert detect("in") == 0

    pictures = {f"pictures/{stem}_detected.png" for stem in ("a2", "a10", "deep/猫 é")}
    assert set(files()) == {"detections.json", "measurements.csv", "counts.csv", *pictures}
    assert list(counts().items()) == [("a2.png", 2), ("a10.png", 0), ("deep/猫 é.png", 1)]
    last = table("measurements.csv")[-1]
    assert (last["class"], last["area"], last["mean_intensity"]) == ("'=1+1", "64", "240.0")
    dataset = mrcnn_fpn.load_dataset("out/detections.json")
    assert dataset.num_images == 3
    for image_id in dataset.image_ids:
        masks, _ = dataset.load_mask(image_id)
        np.testing.assert_array_equal(masks.any(axis=2), dataset.load_image(image_id)[..., 0] > 0)


@pytest.mark.parametrize("path", ["out/detections.json", "out/geojson", "out/labels"])
def test_each_format_loads_back_beside_the_true_image(model, path):
    save("in/a.tif", 3)
    detect("in", *ALL_FORMATS)
    if not path.endswith(".json"):
        shutil.copytree("in", "again/images")
        shutil.copytree(path, Path("again", Path(path).name))
        path = "again"
    dataset = mrcnn_fpn.load_dataset(path)
    masks, _ = dataset.load_mask(0)
    np.testing.assert_array_equal(dataset.load_image(0)[..., 0], squares(3))
    np.testing.assert_array_equal(masks.sum(axis=2) * CELL, squares(3))
    assert masks.shape[2] == 3


def test_unreadable_inputs_are_named_and_cost_no_other_results(model, caplog):
    save("in/a.png", 1)
    Path("in/b.png").write_bytes(Path("in/a.png").read_bytes()[:60])
    tifffile.imwrite("in/c.tif", np.ones((5, 8, 8), np.uint8), metadata={"axes": "CYX"})
    save("in/d.png", 2)
    assert detect("in", "absent.png", "none/*.png") == 1
    assert counts() == {"a.png": 1, "d.png": 2}
    for name in ("b.png", "c.tif", "absent.png", "none/*.png"):
        assert name in caplog.text

    save("in/b.png", 3)
    Path("in/c.tif").unlink()
    assert detect("in") == 0
    assert counts() == {"a.png": 1, "b.png": 3, "d.png": 2}


def test_no_input_at_all_is_an_error_that_writes_nothing(model):
    with pytest.raises(DataError, match=r"absent\.png"):
        detect("absent.png")
    assert not Path("out").exists()


def test_inputs_with_one_name_keep_their_own_results(model):
    paths = ["x/p/a.png", "y/p/a.png", "z/A.png", "z/A.bmp", "later/a.png", "latest/a.png"]
    for count, path in enumerate(paths, 1):
        save(path, count)
    detect("x/p", "y/*/*.png", "z", "z/A.png", *ALL_FORMATS)
    detect(paths[4], *ALL_FORMATS)
    detect(paths[5], *ALL_FORMATS)
    assert sorted(counts().values()) == [1, 2, 3, 4, 5, 6]
    assert (counts()["z/A.bmp"], counts()["latest/a.png"]) == (4, 6)
    assert sorted(tifffile.imread(p).max() for p in Path("out").rglob("*.tif")) == [*range(1, 7)]
    assert len({name.lower() for name in files()}) == 3 + 3 * 6


def test_stopped_run_goes_on_and_ends_as_an_unbroken_one_does(model):
    for count in range(5):
        save(f"in/{count}.png", count)
    model.stop_at = 3
    with pytest.raises(KeyboardInterrupt):
        detect("in", *ALL_FORMATS)
    assert len(counts()) == 3

    model.stop_at = None
    assert detect("in", *ALL_FORMATS) == 0
    assert model.calls == 5
    detect("in", *ALL_FORMATS, out="unbroken")
    assert files() == files("unbroken")


def test_only_what_changed_is_detected_again(model):
    save("in/a.png", 1)
    save("in/b.png", 2)
    detect("in")
    shutil.rmtree("out/pictures")
    detect("in", *ALL_FORMATS)
    assert (model.calls, len(files())) == (2, 9)

    save("in/b.png", 4)
    detect("in", "--format", "labels")
    assert (model.calls, counts()["b.png"], tifffile.imread("out/labels/b_labels.tif").max()) == (
        3,
        4,
        4,
    )
    assert "geojson/b.geojson" not in files()

    Path("model.safetensors").write_bytes(b"other weights")
    detect("in")
    assert model.calls == 5
    detect("in", "--set", "DETECTION_MIN_CONFIDENCE=0.5")
    assert model.calls == 7


def test_results_of_another_model_are_not_lost_without_leave(model):
    save("a.png", 1)
    save("b.png", 2)
    detect("a.png")
    before = files()
    Path("model.safetensors").write_bytes(b"other weights")
    with pytest.raises(DataError, match="--overwrite"):
        detect("b.png")
    assert files() == before
    detect("b.png", "--overwrite")
    assert (counts(), "pictures/a_detected.png" in files()) == ({"b.png": 2}, False)


def test_inputs_are_never_overwritten(model):
    save("data/labels/a.tif", 1)
    save("data/labels/a_labels.tif", 1)
    before = files("data")
    with pytest.raises(DataError, match="is an input"):
        detect("data/labels", *ALL_FORMATS, "--overwrite", out="data")
    assert files("data") == before


def test_results_among_the_inputs_are_not_taken_for_inputs(model):
    save("data/images/a.png", 1)
    save("data/masks/a.png", 1)
    for words, out in [("data", "data"), ("data", "data/out"), ("data/**/*.tif", "none")]:
        if out == "none":
            with pytest.raises(DataError, match="matches no image"):
                detect(words, out=out)
        else:
            detect(words, *ALL_FORMATS, out=out)
            detect(words, *ALL_FORMATS, out=out)
            assert counts(out) == {"images/a.png": 1}


def test_files_that_were_edited_or_are_someone_elses_are_kept(model):
    save("a.png", 1)
    save("truth/labels/a_labels.tif", 5)
    with pytest.raises(DataError, match=r"a_labels\.tif was written or edited"):
        detect("a.png", "--format", "labels", out="truth")

    detect("a.png")
    Path("out/detections.json").write_text("corrected by hand")
    with pytest.raises(DataError, match=r"detections\.json"):
        detect("a.png")
    assert files()["detections.json"] == b"corrected by hand"


def test_second_run_into_a_folder_in_use_is_refused(model):
    save("a.png", 1)
    with closing(Record(Path("out"), [])), pytest.raises(DataError, match="Another run"):
        detect("a.png")


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_odd_file_names_are_inputs_like_any_other(model):
    names = ["scan [1].png", os.fsdecode(b"caf\xe9.png"), "=cmd.png"]
    for name in names:
        save(name, 1)
    assert detect(*names, *ALL_FORMATS) == 0
    assert list(counts()) == [*names[:2], "'=cmd.png"]


def test_calibrated_and_plain_images_share_one_table(model):
    save("a.png", 1)
    tifffile.imwrite("b.tif", squares(1), imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    detect("a.png", "b.tif")
    assert [row["area_um2"] for row in table("measurements.csv")] == ["", "16.0"]


def test_labels_from_a_model_without_masks_are_refused_before_any_work(model):
    save("a.png", 1)
    model.has_masks = False
    with pytest.raises(ConfigError, match="needs masks"):
        detect("a.png", "--format", "labels")


def film(path, frames, rotation=0, **options):
    """A lossless video at 10 frames a second, in which frame n shows n squares."""
    av = pytest.importorskip("av")
    codec, layout = ("png", "rgb24") if path.endswith(".mov") else ("ffv1", "bgr0")
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, Fraction(10), width=96, height=32, pix_fmt=layout)
        if rotation:
            stream.set_display_rotation(rotation)
        for count in range(frames):
            pixels = np.dstack([squares(count)] * 3)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        file.mux(stream.encode())


def test_video_goes_on_from_the_frame_where_it_stopped(model):
    film("clip.mov", 5)
    model.stop_at = 3
    with pytest.raises(KeyboardInterrupt):
        detect("clip.mov")
    model.stop_at = None
    assert detect("clip.mov") == 0

    assert model.calls == 5
    rows = [(row["frame"], row["seconds"], row["count"]) for row in table("counts.csv")]
    assert rows == [(str(n), str(n / 10), str(n)) for n in range(5)]
    assert [time for time, _ in video.read_frames("out/pictures/clip_detected.mp4")] == [
        0,
        0.1,
        0.2,
        0.3,
        0.4,
    ]
    assert mrcnn_fpn.load_dataset("out/detections.json").num_images == 5
    assert len(json.loads(files()["detections.json"])["annotations"]) == 10


def test_video_filmed_sideways_is_read_upright(model):
    film("clip.mov", 2, rotation=-90)  # A viewer turns it clockwise.
    *_, (_, pixels) = video.read_frames("clip.mov")
    np.testing.assert_array_equal(pixels[..., 0], np.rot90(squares(1), -1))


def test_damaged_videos_are_reported_and_their_good_frames_kept(model, caplog):
    film("cut.mov", 6, movflags="faststart")
    Path("cut.mov").write_bytes(Path("cut.mov").read_bytes()[:-300])
    Path("text.mp4").write_text("not a video")
    assert detect("cut.mov", "text.mp4") == 1
    assert 0 < len(table("counts.csv")) < 6
    assert "cut.mov" in caplog.text
    assert "text.mp4" in caplog.text


@pytest.mark.parametrize("name", ["clip.mkv", "clip.avi"])
def test_video_that_ends_before_its_header_says_is_reported(model, name):
    film(name, 40)
    assert len(list(video.read_frames(name))) == 40
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 3 // 5])
    with pytest.raises(DataError, match=name):
        list(video.read_frames(name))


def test_video_without_its_package_says_what_to_install(model, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "av", None)
    Path("clip.mp4").write_bytes(b"video")
    save("a.png", 1)
    assert detect("clip.mp4", "a.png") == 1
    assert ".[video]" in caplog.text
    assert counts() == {"a.png": 1}
