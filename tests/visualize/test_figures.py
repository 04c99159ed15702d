"""Pictures of objects and boxes on Matplotlib axes."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from mrcnn_fpn import visualize
from mrcnn_fpn.errors import ConfigError, DataError
from tests.evaluation.scenes import NAMES, SHAPE, Replay, Scenes, found, labels, square

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

IMAGE = np.zeros((*SHAPE, 3), np.uint8)
IMAGE.flags.writeable = False
RESULT = found((square(9), 1, 0.9), (square(27), 2, 0.8))


def texts(ax):
    return [text.get_text() for text in ax.texts]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def bounds(collection):
    return [(*line.min(0)[::-1], *line.max(0)[::-1]) for line in collection.get_segments()]


def test_every_public_name_resolves():
    assert all(callable(getattr(visualize, name)) for name in visualize.__all__)


def test_outlines_and_boxes_lie_on_the_objects_edges():
    r = RESULT
    ax = visualize.display_instances(
        IMAGE, r["rois"], r["masks"], r["class_ids"], NAMES, r["scores"]
    )
    outlines, boxes = ax.collections
    assert bounds(outlines) == bounds(boxes) == [square(9), square(27)]
    assert tuple(ax.images[0].get_extent()) == (0, 240, 200, 0)
    assert texts(ax) == texts(visualize.display_instances(IMAGE, r)) == ["cat 0.90", "dog 0.80"]


def test_labels_are_named_and_crowds_marked():
    ax = visualize.display_instances(IMAGE, labels((square(9), 1), (square(27), -2)), NAMES)
    assert texts(ax) == ["cat", "dog (crowd)"]


def test_with_no_display_only_the_latest_figure_stays_for_savefig():
    mine = pyplot.figure()
    for _ in range(3):
        ax = visualize.display_instances(IMAGE, found())
    assert pyplot.gcf() is ax.figure
    assert sorted(pyplot.get_fignums()) == sorted([mine.number, ax.figure.number])


def test_a_given_axes_is_used_and_no_figure_is_made():
    ax = Figure().add_subplot()
    assert visualize.display_instances(IMAGE, RESULT, ax=ax) is ax
    assert pyplot.get_fignums() == []
    with pytest.raises(ConfigError, match="2 panels"):
        visualize.display_images([IMAGE, IMAGE], ax=ax)


def test_names_are_never_read_as_tex():
    names = ["BG", "$x_$", "<script>"]
    ax = visualize.display_instances(IMAGE, RESULT, names, title=r"$\猫$")
    ax.figure.canvas.draw()
    assert texts(ax) == ["$x_$ 0.90", "<script> 0.80"]


def test_differences_caption_each_detection_with_score_and_iou():
    truth = found((square(9), 1, 1), (square(27), 2, 1))
    r = found((square(9, 5), 1, 0.9), (square(27), 1, 0.7), (square(40), 1, 0.2))
    for true_masks, masks in ((truth["masks"], r["masks"]), (None, None)):
        true = truth["rois"], truth["class_ids"], true_masks
        guess = r["rois"], r["class_ids"], r["scores"], masks
        ax = visualize.display_differences(IMAGE, *true, *guess, NAMES)
        assert texts(ax) == ["labelled: 2", "detected: 2", "cat 0.90 / 0.60", "cat 0.70 / 1.00"]
        assert ax.get_title().startswith("1 matched")


def test_errors_are_shown_by_kind():
    dataset = Scenes([labels((square(9), 1), (square(27), 2))])
    model = Replay([found((square(38), 2, 0.6), (square(9), 1, 0.9), (square(27), 2, 0.3))])
    true, detected = visualize.display_errors(model, dataset, 0)
    assert texts(true) == ["correct: 1", "missed: 1", "dog"]
    assert texts(detected) == ["correct: 1", "false: 1", "dog 0.60"]


def test_anchors_are_those_nearest_the_point_in_each_shape():
    anchors = [
        (y - h, x - w, y + h, x + w)
        for size in (8, 32)
        for y in range(0, 200, 50)
        for x in range(0, 200, 50)
        for h, w in ((size, size), (size * 2, size / 2))
    ]
    ax = visualize.display_anchors(IMAGE, {"anchors": np.array(anchors)}, at=(55, 140))
    assert legend(ax) == ["16 px: 32", "64 px: 32"]
    assert bounds(ax.collections[0]) == [(34, 146, 66, 154), (42, 142, 58, 158)]


def test_proposals_and_levels_show_the_best():
    boxes, scores = np.array([square(i) for i in range(4)]), np.array([0.1, 0.9, 0.5, 0.7])
    stages = {"proposals_before_nms": boxes, "objectness": scores, "proposals": boxes[:3]}
    stages |= {"proposal_scores": scores[:3], "proposal_levels": np.array([2, 4, 3])}
    before, after = visualize.display_proposals(IMAGE, stages, 2)
    assert set(bounds(before.collections[0])) == {square(1), square(3)}
    assert set(bounds(after.collections[0])) == {square(1), square(2)}
    ax = visualize.display_roi_levels(IMAGE, stages, 2)
    assert legend(ax) == ["P3: 1", "P4: 1"]
    assert bounds(ax.collections[1]) == [square(1)]


def test_boxes_are_joined_to_their_refinements_and_padding_is_skipped():
    boxes = np.array([square(9), square(27), (0, 0, 0, 0)])
    ax = visualize.draw_boxes(IMAGE, boxes, boxes + 4, captions="abc", visibilities=[2, 0, 1])
    drawn = [box for collection in ax.collections for box in bounds(collection)]
    assert drawn == [square(27), square(9), (34, 34, 54, 54), (30, 30, 34, 34)]
    assert texts(ax) == ["a", "b"]
    with pytest.raises(DataError, match="captions"):
        visualize.draw_boxes(IMAGE, boxes, captions=["a"])


def test_only_positive_rois_get_a_class_and_a_mask():
    rois = np.array([square(9), square(27)])
    ax = visualize.draw_rois(IMAGE, rois, rois + 2, np.ones((2, 28, 28)), [0, 2], NAMES)
    assert texts(ax) == ["dog"]
    assert bounds(ax.collections[0]) == [square(27)]


def test_top_masks_come_in_order_of_area():
    r = found((square(0), 1, 1), (square(9), 2, 1), (square(10), 2, 1))
    axes = visualize.display_top_masks(IMAGE, r["masks"], r["class_ids"], NAMES)
    assert [ax.get_title() for ax in axes] == ["200×240", "dog: 2", "cat: 1"]
    assert len(visualize.display_top_masks(IMAGE, found()["masks"], [], NAMES)) == 1


def test_a_grid_keeps_a_16_bit_images_values():
    deep = np.arange(0, 60000, 600, np.uint16).reshape(10, 10)
    axes = visualize.display_images([deep, IMAGE, deep > 9], cols=2)
    np.testing.assert_array_equal(axes[0].images[0].get_array(), deep)


def test_weight_statistics_flag_trouble(capsys):
    values = {"fine": np.eye(2), "flat": np.ones((2, 2)), "broken": np.array([np.nan])}
    weights = [SimpleNamespace(path=name, numpy=array.copy) for name, array in values.items()]
    visualize.display_weight_stats(SimpleNamespace(keras_model=SimpleNamespace(weights=weights)))
    _, fine, flat, broken = capsys.readouterr().out.splitlines()
    assert fine.split() == ["fine", "2×2", "0.000", "1.000", "0.500"]
    assert flat.endswith("dead?")
    assert broken.endswith("not finite")
