"""Against outputs of matterport/Mask_RCNN itself, at the tolerances published with them."""

import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mrcnn_fpn import Config, MaskRCNN
from mrcnn_fpn import model as modellib
from mrcnn_fpn.errors import WeightsError


@pytest.fixture(scope="module", params=["case_a", pytest.param("case_b", marks=pytest.mark.slow)])
def case(request, shared, tmp_path_factory):
    folder, path = shared / "golden/matterport", tmp_path_factory.mktemp("h5") / "weights.h5"
    maker = runpy.run_path(str(folder / "make_h5.py"))
    manifest = maker["Manifest"].read(folder / f"{request.param}.manifest.json")
    assert maker["write_h5"](manifest, path) == manifest.sha256
    settings = json.loads((folder / f"{request.param}.config.json").read_text())
    config = type("Case", (Config,), {**settings, "PRECISION": "float32"})()
    model = MaskRCNN("inference", config, str(path.parent))
    model.load_weights(str(path), by_name=True)
    golden = dict(np.load(folder / f"{request.param}.npz"))
    yield SimpleNamespace(model=model, config=config, golden=golden, path=path)
    path.unlink()


def close(ours, theirs, tolerance):
    assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def assert_detections(rois, class_ids, scores, masks, golden):
    assert_array_equal(rois, golden["rois"])
    assert_array_equal(class_ids, golden["class_ids"])
    close(scores, golden["scores"], 1e-4)
    shape = golden["masks_shape"]
    theirs = np.unpackbits(golden["masks_packed"], count=shape.prod()).reshape(shape)
    assert (masks != theirs).sum(axis=(0, 1)).max() <= 5


def test_detections_are_the_originals(case):
    r = case.model.detect([case.golden["image"]])[0]
    assert_detections(r["rois"], r["class_ids"], r["scores"], r["masks"], case.golden)


def test_inputs_are_the_originals(case):
    golden = case.golden
    molded, metas, windows = case.model.mold_inputs([golden["image"]])
    close(molded[0], golden["molded_image"], 1e-4)
    close(metas[0], golden["image_meta"], 1e-6)
    assert_array_equal(windows[0], golden["window"])
    pixels = modellib.unmold_image(golden["molded_image"], case.config)
    close(modellib.mold_image(pixels, case.config), golden["molded_image"], 1e-4)
    anchors = case.model.get_anchors(molded[0].shape)
    assert len(anchors) == golden["anchor_count"]
    close(anchors[golden["anchor_index"]], golden["anchors"], 1e-6)


def test_every_stage_is_the_originals(case):
    model, golden = case.model, case.golden
    last = "w" if case.config.BACKBONE == "resnet101" else "f"
    maps = {"C2": "res2c_out", "C3": "res3d_out", "C4": f"res4{last}_out", "C5": "res5c_out"}
    maps |= {f"P{level}": f"fpn_p{level}" for level in range(2, 7)}
    others = "rpn_class rpn_bbox ROI roi_align_classifier mrcnn_class mrcnn_bbox mrcnn_detection"
    layers = maps | {name: name for name in [*others.split(), "mrcnn_mask"]}
    outputs = [(key, model.keras_model.get_layer(name).output) for key, name in layers.items()]
    ours = {key: value[0] for key, value in model.run_graph([golden["image"]], outputs).items()}

    for key in maps:
        a, b, c = golden[f"{key}_step"]
        assert_array_equal(ours[key].shape, golden[f"{key}_shape"])
        close(ours[key][::a, ::b, ::c], golden[key], 2e-4)
    close(ours["rpn_class"][golden["anchor_index"]], golden["rpn_class"], 1e-4)
    close(ours["rpn_bbox"][golden["anchor_index"]], golden["rpn_bbox"], 2e-4)
    close(ours["ROI"][:100], golden["proposals"][:100], 2e-5)
    distances = np.abs(ours["ROI"][:, None] - golden["proposals"]).max(axis=-1)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= 2e-5
    inner = np.flatnonzero(~golden["proposal_on_edge"][:100])
    close(ours["roi_align_classifier"][inner, ..., ::64], golden["roi_features"][inner], 5e-4)
    close(ours["mrcnn_class"][inner], golden["mrcnn_class"][inner], 2e-4)
    close(ours["mrcnn_bbox"][inner], golden["mrcnn_bbox"][inner], 5e-4)
    detections, count = ours["mrcnn_detection"], len(golden["rois"])
    close(detections[:, :5], golden["detections"][:, :5], 2e-5)
    close(detections[:, 5], golden["detections"][:, 5], 1e-4)
    own = ours["mrcnn_mask"][np.arange(count), :, :, golden["class_ids"]]
    close(own, golden["mrcnn_mask"], 5e-4)
    shapes = golden["image"].shape, golden["molded_image"].shape, golden["window"]
    assert_detections(*model.unmold_detections(detections, ours["mrcnn_mask"], *shapes), golden)


def test_another_backbone_is_refused_by_name(case):
    other = "resnet101" if case.config.BACKBONE == "resnet50" else "resnet50"
    model = MaskRCNN(config=Config(BACKBONE=other))
    with pytest.raises(WeightsError, match=f"BACKBONE is {other} here.*res4g_branch2a"):
        model.load_weights(case.path, by_name=True)
