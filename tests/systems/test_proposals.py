"""Proposals from outside, and how proposals are scored."""

import json

import numpy as np
import pytest

from mrcnn_fpn import Config
from mrcnn_fpn.data.batches import Loader
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.proposals import (
    ProposalSource,
    WithProposals,
    checked_boxes,
    read_proposals,
    split_proposals,
)
from mrcnn_fpn.data.selective_search import selective_search
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.evaluation.proposals import ProposalScorer
from mrcnn_fpn.inference.refinement import voted
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.ops.boxes import box_iou
from mrcnn_fpn.ops.selection import Scored


def test_selective_search_finds_plain_shapes():
    shapes = ShapesDataset(4)
    for image_id in shapes.image_ids:
        boxes = selective_search(shapes.load_image(image_id))
        assert box_iou(shapes.load_instances(image_id).boxes, boxes).max(axis=1).min() > 0.7
    assert selective_search(np.zeros((1, 1), np.uint16)).tolist() == [[0, 0, 1, 1]]
    assert selective_search(np.zeros((17, 3000, 3), np.uint8)).tolist() == [[0, 0, 17, 3000]]


def test_proposals_are_turned_and_resized_with_their_image():
    shapes = ShapesDataset(6)
    for info in shapes.image_info:
        info["proposals"] = np.tile(shapes.load_instances(info["id"]).boxes, (20, 1))
    config = Config(
        NUM_CLASSES=4, IMAGE_SCALE=0.75, AUGMENT_TURNS=True, AUGMENT_SCALE=(0.5, 2), WORKERS=0
    )
    with Loader(WithProposals(shapes, ProposalSource(None)), config) as loader:
        for batch in (split_proposals(next(loader), 100) for _ in range(6)):
            assert batch["masks"].shape[1] == 16
            assert not batch["ignore"].any()
            for image, valid in enumerate(batch["valid"]):
                proposals = batch["proposals"][image, batch["proposals_valid"][image]]
                expected = np.tile(batch["boxes"][image, valid], (20, 1))
                np.testing.assert_allclose(proposals, expected, atol=1e-3)


def test_files_of_boxes_are_read_best_first(tmp_path):
    np.savez(tmp_path / "boxes.npz", **{"val/a.png": [[1, 2, 5, 5]]})
    assert read_proposals(tmp_path / "boxes.npz")["val/a.png"].tolist() == [[1, 2, 5, 5]]
    entries = [{"image_id": 7, "bbox": [2, 1, 3, n], "score": n / 10} for n in (4, 9)]
    images = [{"id": 7, "file_name": "a.png"}, {"id": 8, "file_name": "b.png"}]
    (tmp_path / "boxes.json").write_text(json.dumps({"images": images, "annotations": entries}))
    found = read_proposals(tmp_path / "boxes.json")
    assert found["a.png"].tolist() == [[1, 2, 10, 5], [1, 2, 5, 5]]
    assert not len(found["b.png"])


@pytest.mark.parametrize("name", ["boxes.npz", "boxes.json"])
@pytest.mark.parametrize("content", [b"", b"[1]", b"PK\x03\x04cut"])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=name):
        read_proposals(tmp_path / name)


def test_an_image_gets_the_longest_name_that_fits_and_never_anothers():
    source = ProposalSource({"a.png": 1, "val\\a.png": 2, "b": 3})
    assert [source.listed(p) for p in ("d/train/a.png", "d/val/a.png", "b.tif")] == [1, 2, 3]
    with pytest.raises(DataError, match=r"no entry for c\.png"):
        source.listed("c.png")
    with pytest.raises(DataError, match=r"train/a\.png or of .*test/a\.png"):
        source.listed("d/test/a.png")


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[1, 2, 3, 4, 0.9]], "shape"),
        ([[1, 2, np.nan, 4]], "finite"),
        ([[30, 30, 10, 10]], "x, y, w, h"),
        ([[0.1, 0.1, 0.5, 0.5]], "between 0 and 1"),
        ("boxes", "got str"),
    ],
)
def test_boxes_in_another_form_are_refused(boxes, cause):
    with pytest.raises(DataError, match=rf"a\.png.*{cause}"):
        checked_boxes(boxes, (50, 50), "a.png")


def test_recall_counts_each_images_best_100_and_1000_by_size():
    small, medium, large = [0, 0, 20, 20], [100, 100, 150, 150], [200, 200, 400, 400]
    ones = np.ones(1001, np.int32)
    truth = np.float32([small, medium, large])
    boxes = np.tile(np.float32([450, 450, 460, 460]), (1001, 1))
    # The medium object's IoU of 0.72 passes five of the ten thresholds.
    boxes[[99, 100, 1000]] = small, [100, 100, 150, 136], large
    scorer, names = ProposalScorer(["BG", "object"]), ["BG", "object"]
    scorer.add(
        Instances((500, 500), truth, ones[:3], np.zeros(3, bool), [None] * 3),
        Result((500, 500), boxes, ones, np.linspace(0.04, 0, 1001, dtype=np.float32), None, names),
    )
    metrics = scorer.metrics()
    endings = "", "_small", "_medium", "_large"
    assert [metrics[f"box_ar100{e}"] for e in endings] == pytest.approx([1 / 3, 1, 0, 0])
    assert [metrics[f"box_ar1000{e}"] for e in endings] == pytest.approx([0.5, 1, 0.5, 0])
    assert "0.333" in str(metrics)


def test_overlapping_boxes_of_the_class_vote_by_their_scores():
    rois = np.float32([[0, 0, 20, 20], [0, 4, 20, 24], [50, 50, 70, 70]])
    chances = np.float32([[0.1, 0.9, 0], [0.1, 0.3, 0.6], [0.1, 0.9, 0]])
    rows = {"rois": rois, "probabilities": chances, "deltas": np.zeros((3, 3, 4), np.float32)}
    found = Scored(rois[:2], chances[[0, 1], [1, 2]], np.int32([1, 2]), np.ones(2, bool))
    moved = voted(found, rows, (1, 1, 1, 1), np.float32([[0, 0, 99, 99]]))
    np.testing.assert_allclose(moved.boxes, [[0, 1, 20, 21], rois[1]], atol=1e-4)
