import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.evaluation import Scorer
from tests.evaluation.scenes import NAMES, found, labels, square


def score(*images, threshold=None, names=NAMES, **options):
    scorer = Scorer(names, **options)
    for truth, result in images:
        scorer.add(truth, result)
    return scorer.metrics(threshold)


def test_no_detections_score_zero_and_nothing_is_nan():
    metrics = score((labels((square(0), 1)), found()))
    assert metrics["box_ap"] == metrics.mask_ap == metrics.recall == metrics.f1 == 0
    assert metrics.precision is None
    assert metrics.best_threshold is None
    assert json.loads(json.dumps(metrics.to_dict(), allow_nan=False))["errors"]["missed"] == 1


def test_with_no_objects_at_all_ap_is_undefined():
    metrics = score((labels(), found((square(0), 1, 0.9))))
    assert metrics.box_ap is None
    assert metrics.precision == 0
    assert "nan" not in str(metrics).lower()


def test_a_detection_on_an_empty_image_is_a_false_positive():
    hit = labels((square(0), 1)), found((square(0), 1, 0.8))
    assert score(hit, (labels(), found((square(3), 1, 0.9)))).mask_ap == pytest.approx(0.5)


def test_a_class_with_no_objects_stays_out_of_the_mean():
    metrics = score((labels((square(0), 1)), found((square(0), 1, 0.8), (square(1), 2, 0.9))))
    assert metrics.box_ap == 1
    assert metrics.per_class["dog"]["box_ap"] is None


def test_300_objects_fed_back_score_one_unless_capped():
    boxes = [(y, x, y + 8, x + 8) for y in range(0, 150, 10) for x in range(0, 200, 10)]
    image = labels(*((b, 1) for b in boxes)), found(*((b, 1, 0.9) for b in boxes))
    assert score(image).box_ap == score(image).mask_ap == 1
    capped = score(image, max_detections=100)
    assert capped.mask_ar == pytest.approx(1 / 3)
    assert "left out 200 detections" in str(capped)


def test_precision_recall_and_confusion_follow_the_threshold_but_ap_does_not():
    truth = labels(*((square(i), 1) for i in range(4)))
    guesses = [(square(0), 1, 0.99), (square(1), 1, 0.9), (square(9), 1, 0.95), (square(2), 1, 0.3)]
    metrics = score((truth, found(*guesses)), threshold=0.9)
    assert (metrics.precision, metrics.recall, metrics.f1) == pytest.approx((2 / 3, 1 / 2, 4 / 7))
    assert metrics.confusion.tolist() == [[0, 1, 0], [2, 2, 0], [0, 0, 0]]
    assert metrics.per_image[0]["count_error"] == -1
    assert metrics.at(0.1).recall == 3 / 4
    # Precision is 1 up to recall 0.25, and 3/4 from there to 0.75.
    assert metrics.at(0.1).mask_ap == metrics.mask_ap == pytest.approx((26 + 50 * 0.75) / 101)


def test_each_error_gets_one_kind():
    truth = labels(*((square(i), 1) for i in range(4)), (square(20), -1))
    result = found(
        (square(0), 1, 0.9),
        (square(0, 2), 1, 0.8),  # A duplicate.
        (square(1), 2, 0.9),  # The wrong class.
        (square(2, 10), 1, 0.9),  # IoU 1/3.
        (square(30), 1, 0.9),  # Nothing there.
        (square(20), 1, 0.9),  # In the crowd.
    )
    metrics = score((truth, result), threshold=0.5)
    kinds = "missed", "false", "duplicate", "wrong_class", "poorly_located"
    assert metrics.errors == dict.fromkeys(kinds, 1)
    assert metrics.confusion.tolist() == [[0, 3, 0], [2, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize("seed", range(10))
def test_the_best_threshold_beats_every_other_and_counts_add_up(seed):
    rng = np.random.default_rng(seed)
    images, scores = [], np.arange(1, 11) / 10
    for _ in range(3):
        truth = labels(*((square(i), rng.integers(1, 3)) for i in range(12)))
        guesses = [
            (square(rng.integers(16), rng.integers(10)), rng.integers(1, 3), rng.choice(scores))
            for _ in range(25)
        ]
        images.append((truth, found(*guesses)))
    metrics = score(*images)
    assert metrics.f1 == pytest.approx(max(metrics.at(s).f1 for s in scores))
    assert metrics.f1 == pytest.approx(metrics.best_f1)
    at = metrics.at(0.45)
    shown = sum(np.count_nonzero(result.scores >= 0.45) for _, result in images)
    assert at.confusion[1:].sum() == 36
    assert at.confusion[:, 1:].sum() == shown
    assert np.trace(at.confusion) + sum(at.errors.values()) - at.errors["missed"] == shown


def test_boxes_alone_give_no_mask_figures():
    truth, result = labels((square(0), 1)), found((square(0), 1, 0.9))
    for image in ((replace(truth, masks=[None]), result), (truth, replace(result, box_masks=None))):
        metrics = score(image)
        assert (metrics.box_ap, metrics.f1, metrics.matched_by) == (1, 1, "box")
        assert "mask_ap" not in metrics


def test_mask_figures_say_when_they_cover_only_some_images():
    truth, result = labels((square(0), 1)), found((square(0), 1, 0.9))
    assert "1 of 2 images" in str(score((truth, result), (replace(truth, masks=[None]), result)))


def test_detections_of_an_unlabelled_class_are_not_judged():
    scorer, result = Scorer(NAMES), found((square(0), 1, 0.9), (square(1), 2, 0.9))
    scorer.add(labels((square(0), 1)), result, labelled_classes=np.array([True, True, False]))
    assert scorer.metrics(0.5).precision == 1


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (found(shape=(10, 10)), "pixels"),
        (found((square(0), 3, 0.5)), "class id 3"),
        (found((square(0), 1, np.nan)), "not finite"),
    ],
)
def test_detections_that_cannot_be_right_are_refused(result, message):
    with pytest.raises(DataError, match=message):
        score((labels(), result))


@pytest.mark.parametrize("options", [{"threshold": 50}, {"threshold": 0.01}, {"max_detections": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        score((labels(), found()), **options)


def test_names_stay_text_in_notebooks_and_terminals():
    names = ["BG", "<script>", "\x1b[2J"]
    result = found((square(0), 1, 0.9), (square(1), 2, 0.9), names=names)
    metrics = score((labels((square(0), 1)), result), names=names)
    for page in (metrics._repr_html_(), result._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
    assert "\x1b" not in str(metrics)


def test_a_result_shows_its_counts_and_best_objects():
    page = found(*((square(i), 1, 0.9) for i in range(14)))._repr_html_()
    assert "cat: 14" in page
    assert page.count("<td>400</td>") == 10
    assert "and 4 more" in page
    assert "nothing found" in found()._repr_html_()


def test_metrics_survive_pickling():
    metrics = score((labels((square(0), 1)), found((square(0), 1, 0.9))))
    assert pickle.loads(pickle.dumps(metrics)).to_dict() == metrics.to_dict()
