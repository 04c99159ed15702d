import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from mrcnn_fpn.data.loading import load_dataset, load_splits
from mrcnn_fpn.errors import DataError


def label(files, *names, kind="cat", side=10):
    """An image and a LabelMe file for each name."""
    for name in names:
        files.image(
            f"{name}.png", pixels=np.random.default_rng(0).integers(0, 255, (60, 80), np.uint8)
        )
        shapes = [{"label": kind, "points": files.square(1, 1, side)}]
        files.text(f"{name}.json", {"shapes": shapes, "imagePath": f"{name}.png"})


def coco(*names, width=9, **more):
    return {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in names],
        "categories": [{"id": 1, "name": "dog"}],
        "annotations": [
            {"image_id": name, "category_id": 1, "bbox": [1, 1, width, 9], **more} for name in names
        ],
    }


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "bad labels"])
def test_a_bad_file_is_an_error_or_is_listed_when_skipping(files, damage):
    label(files, "a", "b")
    image = files.root / "b.png"
    if damage == "missing":
        image.unlink()
    elif damage == "bad labels":
        files.text("b.json", '{"shapes": [')
    else:
        image.write_bytes(image.read_bytes()[: 0 if damage == "empty" else 2000])
    with pytest.raises(DataError, match=r"b\.(png|json)"):
        files.load().load_image(1)
    dataset = files.load(skip_bad=True)
    assert files.names(dataset) == ["a"]
    assert [(p.left_out, "b." in p.file) for p in dataset.problems] == [(1, True)]


def test_splits_come_from_folders_and_the_test_split_is_never_handed_out(files):
    label(files, "train/a", "Validation/a", "test/c", "spare/d")
    train, val = load_splits(files.root)
    assert (len(train), len(val), train.problems.left_out) == (1, 1, 1)
    assert "Validation" in val.image_name(0)
    assert len(files.load()) == 4
    assert files.names(files.load("", "test")) == files.names(files.load("test")) == ["c"]
    assert load_splits(files.root / "train")[1] is None
    with pytest.raises(DataError, match="Its splits: test, train, val"):
        files.load("", "holdout")


def test_a_name_that_only_contains_test_is_no_split(files):
    label(files, "drug_test/a", "control/b")
    assert len(load_splits(files.root)[0]) == 2


def test_the_coco_layout_from_any_of_its_parts(files):
    files.image("train2017/a.png", "val2017/a.png", "val2017/b.png")
    files.text("annotations/instances_train2017.json", coco("a"))
    files.text("annotations/instances_val2017.json", coco("a", "b"))
    files.text("annotations/person_keypoints_val2017.json", coco("a", width=2))
    for start in (("", "val"), ("val2017",), ("annotations/instances_val2017.json",)):
        paths = [info["path"] for info in files.load(*start).image_info]
        assert paths == [str(files.root / f"val2017/{name}.png") for name in "ab"]
    assert len(files.load("annotations")) == 3


def test_an_annotation_file_finds_images_in_a_folder_of_any_name(files):
    files.image("flight 3/a.png")
    assert len(files.load(files.text("annotations/x.json", coco("a")))) == 1


def test_a_missing_image_is_not_replaced_by_a_namesake_next_door(files):
    label(files, "north/a", "north/b", "south/a")
    (files.root / "north/a.png").rename(files.path("north/masks/a.png"))
    for start in ("", "north", "north/a.json"):
        with pytest.raises(DataError, match="is missing"):
            files.load(start)


def test_other_files_in_the_folder_do_no_harm(files):
    label(files, "a")
    files.text("results.txt", "1 0.5 0.5 0.2 0.2")
    files.text("counts.csv", "image,count")
    files.text("a.png.aux.xml", "<PAMDataset/>")
    files.text("._a.json", "\0")
    dataset = files.load()
    assert (len(dataset), dataset.problems) == (1, [])


def test_names_match_whatever_their_case_or_accent_encoding(files):
    files.image("cafe\u0301.PNG")
    files.text("x.json", coco("Caf\u00e9"))
    assert len(files.load()) == 1


def test_an_ascii_locale_gives_the_same_dataset(files):
    files.image("img/猫.png")
    files.text("x.json", coco("img\\猫"))
    code = "import sys, mrcnn_fpn; print(mrcnn_fpn.load_dataset(sys.argv[1]).fingerprint())"
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", code, files.root], env=ascii_only)
    assert printed.decode().strip() == files.load().fingerprint()


def test_a_class_typed_in_two_ways_is_one_class(files):
    for name, kind in zip("abcde", ["cat", "CAT ", "cat\0", "A", "a"], strict=True):
        label(files, name, kind=kind)
    dataset = files.load()
    assert dataset.class_names == ["BG", "A", "a", "cat"]
    assert [files.objects(dataset, i)[0][0] for i in range(3)] == ["cat"] * 3
    assert files.objects(files.load(classes=["Cat", "a", "A"]))[0][0] == "Cat"


def test_files_that_label_the_same_image(files):
    files.image("a.png")
    files.text("one.json", coco("a"))
    files.text("copy.json", coco("a"))
    files.text("found/detections.json", coco("a", width=3, score=0.9))
    assert files.objects(files.load()) == [("dog", [1, 1, 10, 10], None)]
    files.text("other.json", coco("a", width=20))
    with pytest.raises(DataError, match=r"other\.json both label"):
        files.load()
    assert len(files.load("other.json")) == 1


def test_combined_datasets_share_classes_by_name_and_remember_what_each_labels(files):
    label(files, "first/a")
    label(files, "first/b", kind="dog")
    files.image("second/c.png")
    files.text("second/x.json", coco("c"))
    dataset = load_dataset([files.root / "first", files.root / "second"])
    assert dataset.class_names == ["BG", "cat", "dog"]
    assert files.objects(dataset, 2) == [("dog", [1, 1, 10, 10], None)]
    labelled = [dataset.labelled_classes(i).tolist() for i in (0, 2)]
    assert labelled == [[True, True, True], [True, False, True]]
    assert len(set(dataset.category_ids[1:])) == 2


def test_the_fingerprint_survives_a_move_but_not_an_edit(files, tmp_path):
    label(files, "a", "b")
    seen = [files.load().fingerprint()]
    assert load_dataset(shutil.copytree(files.root, tmp_path / "moved")).fingerprint() == seen[0]
    seen += [files.load().subset([0]).fingerprint()]
    label(files, "b", side=11)
    seen += [files.load().fingerprint()]
    files.image("b.png")
    assert len({*seen, files.load().fingerprint()}) == 4


def test_a_dataset_can_be_sent_to_another_process(files):
    label(files, "a", "b")
    dataset = files.load().subset([1])
    assert files.objects(pickle.loads(pickle.dumps(dataset))) == files.objects(dataset)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("absent", "does not exist"),
        ("", "no labelled images"),
        ("notes.json", "no format"),
        ("a.png", "not an annotation file"),
        ("set.zip", "Unpack it"),
    ],
)
def test_what_is_not_a_dataset_says_so(files, start, message):
    files.image("a.png")
    files.text("notes.json", json.dumps({"date": 2020}))
    files.text("set.zip", "")
    with pytest.raises(DataError, match=message):
        files.load(start)
