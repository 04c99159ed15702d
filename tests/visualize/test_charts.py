"""Charts of metrics and of training, and the report."""

from html.parser import HTMLParser

import numpy as np
import pytest

from mrcnn_fpn import evaluate, visualize
from mrcnn_fpn.errors import ConfigError, DataError
from tests.evaluation.scenes import Replay, Scenes, found, labels, square

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = ["BG", "<script>", "_$x_$"]
TRUTHS = [labels((square(0), 1)), labels((square(0), 1), (square(1), 2), (square(2), 2))]
DATASET = Scenes(TRUTHS, NAMES, ids=[5, 2], paths=["good.png", "<img src=x>$x_.png"])
MODEL = Replay([found((square(0), 1, 0.9)), found((square(0), 2, 0.8), (square(1), 2, 0.7))], NAMES)


@pytest.fixture(scope="module")
def metrics():
    return evaluate(MODEL, DATASET)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


def test_each_class_has_a_curve_under_its_own_name(metrics):
    ax = visualize.plot_precision_recall(metrics)
    assert legend(ax) == ["mean of all classes (AP 0.38)", "<script> (AP 0.50)", "_$x_$ (AP 0.25)"]


def test_matterports_curve_is_drawn_from_its_points():
    ax = visualize.plot_precision_recall(0.75, [1, 0.5], [0.5, 1])
    assert ax.lines[0].get_xydata().tolist() == [[0.5, 1], [1, 0.5]]


def test_the_confusion_matrix_has_labels_down_and_detections_across(metrics):
    ax = visualize.plot_confusion(metrics)
    assert [t.get_text() for t in ax.get_yticklabels()] == [*NAMES[1:], "no object"]
    cells = {text.get_position()[::-1]: text.get_text() for text in ax.texts}
    assert cells == {(0, 0): "1", (0, 1): "1", (1, 1): "1", (1, 2): "1"}


def test_counts_errors_and_thresholds_plot_the_metrics(metrics):
    assert visualize.plot_counts(metrics).collections[0].get_offsets().tolist() == [[1, 1], [3, 2]]
    assert [bar.get_width() for bar in visualize.plot_errors(metrics).patches] == [1, 0, 0, 1, 0]
    precision = visualize.plot_thresholds(metrics).lines[0].get_xydata()
    np.testing.assert_allclose(precision, [(0.9, 1), (0.8, 1 / 2), (0.7, 2 / 3)], rtol=1e-6)


def test_overlaps_say_whether_classes_agree():
    ax = visualize.plot_overlaps([1, 2], [1], [0.9], np.array([[0.8, 0.6]]), NAMES)
    assert [text.get_text() for text in ax.texts] == ["0.80\nmatch", "0.60\nwrong"]


def test_history_is_read_from_a_run_folder_and_skips_gaps(tmp_path):
    rows = "epoch,loss,rpn_class_loss,val_loss,val_mask_ap\n1,2.0,0.5,,\n2,1.0,0.2,1.5,0.4\n"
    (tmp_path / "history.csv").write_text(rows)
    loss, terms, ap = visualize.plot_history(tmp_path)
    assert [line.get_xydata().tolist() for line in loss.lines] == [[[1, 2], [2, 1]], [[2, 1.5]]]
    assert (legend(terms), legend(ap)) == (["rpn_class_loss"], ["val_mask_ap"])
    assert len(visualize.plot_history({"loss": [1.0], "val_loss": [None]})) == 1
    with pytest.raises(DataError, match="no losses"):
        visualize.plot_history({})


def test_the_report_stands_alone_and_keeps_names_as_text(tmp_path, metrics):
    visualize.write_report(tmp_path / "r.html", metrics, MODEL, DATASET, subtitle="<script>")
    page = Page(tmp_path / "r.html")
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attrs["src"] for tag, attrs in page.tags if tag == "img"]
    assert [s.split(";")[0] for s in sources] == ["data:image/svg+xml"] * 5 + ["data:image/jpeg"]
    assert {*NAMES[1:], "<img src=x>$x_.png (errors: 2)", "0.667"} <= set(page.text)


def test_the_report_copes_with_nothing_labelled_and_nothing_found(tmp_path):
    model, dataset = Replay([found()]), Scenes([labels()])
    visualize.write_report(tmp_path / "r.html", evaluate(model, dataset), model, dataset)
    assert "No image has an error." in Page(tmp_path / "r.html").text


def test_the_report_refuses_another_dataset(tmp_path, metrics):
    with pytest.raises(ConfigError, match="not computed on this dataset"):
        visualize.write_report(tmp_path / "r.html", metrics, MODEL, DATASET.subset([0]))
    assert not list(tmp_path.iterdir())
