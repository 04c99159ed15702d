import pytest

from mrcnn_fpn import evaluate
from mrcnn_fpn.errors import DataError
from tests.evaluation.scenes import Replay, Scenes, found, labels, square

TRUTH = [labels((square(0), 1), (square(1), 2))]
RESULTS = [found((square(0), 1, 0.95), (square(1), 2, 0.06))]


def test_ap_reaches_below_the_models_threshold_and_recall_does_not():
    metrics = evaluate(Replay(RESULTS, threshold=0.9), Scenes(TRUTH))
    assert (metrics.mask_ap, metrics.threshold, metrics.recall) == (1, 0.9, 0.5)
    assert evaluate(Replay(RESULTS, threshold=0), Scenes(TRUTH)).recall == 1


def test_classes_are_matched_by_name():
    swapped = Scenes([labels((square(0), 2), (square(1), 1))], ["BG", "dog", "cat"])
    metrics = evaluate(Replay(RESULTS), swapped)
    assert (metrics.mask_ap, metrics.notes) == (1, [])


def test_a_class_that_the_model_lacks_counts_as_missed():
    metrics = evaluate(Replay(RESULTS), Scenes(TRUTH, ["BG", "cat", "eel"]))
    assert metrics.box_ap == 0.5
    assert metrics.per_class["eel"]["recall"] == 0
    assert "'eel'" in metrics.notes[0]


def test_a_class_that_the_dataset_lacks_costs_precision_alone():
    cats = Scenes([labels((square(0), 1))], ["BG", "cat"])
    metrics = evaluate(Replay(RESULTS), cats, threshold=0.05)
    assert (metrics.box_ap, metrics.precision) == (1, 0.5)
    assert "'dog'" in metrics.notes[0]


def test_classes_that_share_no_name_are_refused():
    with pytest.raises(DataError, match=r"'ant', 'bee'.*'cat', 'dog'"):
        evaluate(Replay(RESULTS), Scenes(TRUTH, ["BG", "ant", "bee"]))


@pytest.mark.parametrize(("name", "notes"), [("object", 0), ("kitten", 1)])
def test_a_lone_class_pairs_with_a_lone_class(name, notes):
    model = Replay([found((square(0), 1, 0.9))], ["BG", "cat"])
    metrics = evaluate(model, Scenes([labels((square(0), 1))], ["BG", name]))
    assert (metrics.box_ap, len(metrics.notes)) == (1, notes)


def test_a_model_with_no_names_needs_as_many_classes():
    model = Replay(RESULTS, ["BG", "class 1", "class 2"], names_known=False)
    assert evaluate(model, Scenes(TRUTH)).per_class["dog"]["box_ap"] == 1
    with pytest.raises(DataError, match="CLASS_NAMES"):
        evaluate(model, Scenes(TRUTH, ["BG", "a", "b", "c"]))


@pytest.mark.parametrize(("ids", "ap"), [([0, 7], 1), ([7, 0], 0.5)])
def test_tied_scores_are_taken_in_order_of_image_id(ids, ap):
    dataset = Scenes([labels((square(0), 1)), labels()], ids=ids)
    assert evaluate(Replay([found((square(0), 1, 0.9))] * 2), dataset).box_ap == ap


def test_an_empty_dataset_is_refused():
    with pytest.raises(DataError, match="no images"):
        evaluate(Replay([]), Scenes([]))
