import base64

import numpy as np


def shape(label, points, kind="polygon", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, **more}


def labelme(*shapes, **more):
    return {"shapes": shapes, "imagePath": "a.png", "imageHeight": 60, "imageWidth": 80, **more}


def test_parts_of_a_group_are_one_object_and_overlaps_keep_their_pixels(files):
    files.image("a.png")
    document = labelme(
        shape("cat", files.square(0, 0, 10), group_id=0),
        shape("cat", files.square(5, 5, 10)),
        shape("dog", files.square(40, 0, 5), group_id=0),
        shape("cat", files.square(20, 0, 10), group_id=0),
    )
    files.text("a.json", document)
    assert files.objects(files.load()) == [
        ("cat", [0, 0, 10, 30], 200),
        ("cat", [5, 5, 15, 15], 100),
        ("dog", [0, 40, 5, 45], 25),
    ]


def test_rectangles_circles_and_painted_masks(files):
    files.image("a.png")
    paint = files.image(".paint.png", pixels=np.tri(4, dtype=np.uint8)).read_bytes()
    document = labelme(
        shape("box", [[30, 20], [10, 5]], "rectangle"),
        shape("disc", [[40, 30], [46, 38]], "circle"),
        shape("paint", [[7.4, 9], [10.4, 12]], "mask", mask=base64.b64encode(paint).decode()),
    )
    files.text("a.json", document)
    assert files.objects(files.load()) == [
        ("box", [5, 10, 20, 30], None),
        ("disc", [20, 30, 40, 50], 316),
        ("paint", [9, 7, 13, 11], 10),
    ]


def test_background_shapes_cut_holes_and_ignored_regions_are_no_class(files):
    files.image("a.png")
    document = labelme(
        shape("ring", files.square(0, 0, 30)),
        shape("_background_", files.square(10, 10, 10)),
        shape("dot", files.square(12, 12, 4)),
        shape("__ignore__", files.square(50, 0, 9)),
    )
    dataset = files.load(files.text("a.json", document))
    assert dataset.class_names == ["BG", "dot", "ring"]
    assert dataset.load_mask(0)[0].sum(axis=(0, 1)).tolist() == [800, 16]
    found = dataset.load_instances(0)
    assert found.class_ids[found.crowd].tolist() == [1, 2]


def test_renamed_pairs_embedded_images_and_unlabelled_images(files):
    picture = files.image("a.png", "renamed.png", pixels=np.full((60, 80), 7, np.uint8))
    files.text("renamed.json", labelme())
    embedded = base64.b64encode(picture.read_bytes()).decode()
    files.text("z.json", labelme(imagePath="..\\gone.png", imageData=embedded))
    dataset = files.load()
    assert files.names(dataset) == ["renamed", "z"]
    assert (dataset.load_image(1) == 7).all()
    assert dataset.problems.left_out == 1
