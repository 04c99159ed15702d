import pytest

from mrcnn_fpn.data.loading import load_splits
from mrcnn_fpn.errors import DataError

BOX = "1 0.5 0.5 0.25 0.5"
LAYOUTS = {
    "ultralytics": ("images/{}", "labels/{}", "path: ../sets/x\ntrain: images/A\nval: images/B"),
    "roboflow": (
        "{}/images",
        "{}/labels",
        "train: ../A/images\nval: ../B/images\ntest: ../C/images",
    ),
    "lists": ("images/{}", "labels/{}", "train: one.txt\nval: [two.txt]\ntest:"),
}


@pytest.mark.parametrize("start", ["", "data.yaml"])
@pytest.mark.parametrize(("images", "labels", "splits"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_and_their_splits(files, images, labels, splits, start):
    files.text("data.yaml", f"{splits}\nnames: {{0: yes, 1: no}}")
    files.image(*(f"{images.format(n[0])}/{n[1]}.png" for n in ("Aa", "Ab", "Ba")))
    files.text(f"{labels.format('A')}/a.txt", f"{BOX}\n\n")
    files.text(f"{labels.format('B')}/a.txt", "0 0 0 0.5 0 0.5 0.5 0 0.5")
    files.text("one.txt", "./images/A/a.png\n./images/A/b.png")
    files.text("two.txt", "data\\images\\B\\a.png")
    train, val = load_splits(files.root / start)
    assert [files.objects(train, i) for i in (0, 1)] == [[("no", [15, 30, 45, 50], None)], []]
    assert (len(train), len(val)) == (2, 1)
    assert files.objects(val) == [("yes", [0, 0, 30, 40], 1200)]
    assert train.category_ids[1:] == [0, 1]


@pytest.mark.parametrize("start", ["valid", "valid/images", "valid/labels"])
def test_one_split_still_finds_the_names_above_it(files, start):
    files.text("data.yaml", "names: [cat, dog]")
    files.image("valid/images/a.png", "train/images/b.png")
    files.text("valid/labels/a.txt", BOX)
    files.text("train/labels/b.txt", BOX)
    dataset = files.load(start)
    assert (files.names(dataset), files.objects(dataset)[0][0]) == (["a"], "dog")


def test_names_come_from_a_list_or_else_are_the_numbers(files):
    files.image("a.png")
    files.text("a.txt", f"{BOX} 0.93")
    files.text("README.txt", "Labelled in May.")
    assert files.load().class_names == ["BG", "1"]
    files.text("classes.txt", "cat\r\ndog\r\n")
    assert files.objects(files.load()) == [("dog", [15, 30, 45, 50], None)]


def test_key_points_are_not_read_as_a_polygon(files):
    files.image("a.png")
    files.text("data.yaml", "names: [cat, dog]\nkpt_shape: [2, 2]")
    files.text("a.txt", f"{BOX} 0.1 0.1 0.2 0.9")
    assert files.objects(files.load()) == [("dog", [15, 30, 45, 50], None)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "no class 2"),
        ("0 40 30 10 10", "not pixels"),
        ("0 0.5 0.5", "expected a class"),
        ("0 0,5 0,5 0,1 0,1", "0,5"),
    ],
)
def test_a_bad_line_is_named(files, line, message):
    files.image("a.png")
    files.text("classes.txt", "cat\ndog")
    files.text("a.txt", f"{BOX}\n{line}")
    with pytest.raises(DataError, match=rf"a\.txt: line 2: .*{message}"):
        files.load()
