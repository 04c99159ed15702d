"""What happens inside the network on one image, for pictures and for debugging."""

from collections.abc import Sequence

import keras
import numpy as np
from scipy.special import expit

from mrcnn_fpn.backend.compiling import Compiled
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.inference.predictor import Predictor
from mrcnn_fpn.inference.preparation import Frame
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.pooling import assign_levels
from mrcnn_fpn.ops.types import Tensor


def activations(
    predictor: Predictor, frame: Frame, names: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """Named maps as [h, w, C] float32 without the padding; other layers' outputs as they are."""
    network = predictor.network
    if names is None:
        names = sorted(name for name in network.maps if name[0] in "CP")
    objectness = _objectness_names(network)
    wanted = {name: _tensor(network, name) for name in names if name not in objectness}
    found = {name: value[0] for name, value in run_tensors(network, [frame], wanted).items()}
    if any(name in objectness for name in names):
        features = predictor.features(frame)
        grids = network.anchors.grids(frame.molded.shape[:2])
        for name, index in objectness.items():
            logits = np.asarray(features[f"logits{index}"], np.float32)
            found[name] = expit(logits).reshape(len(grids[index].ys), len(grids[index].xs), -1)
    spatial = {id(layer.output) for layer in network.trunk.layers}
    spatial |= set(map(id, network.maps.values()))
    return {
        name: _without_padding(found[name], frame)
        if name in objectness or id(wanted[name]) in spatial
        else found[name]
        for name in names
    }


def run_tensors(
    network: Network, frames: Sequence[Frame], tensors: dict[str, Tensor]
) -> dict[str, np.ndarray]:
    """Compute symbolic tensors of the functional graph, for frames of one size."""
    if not tensors:
        return {}
    graph = keras.Model(network.model.inputs, [*tensors.values(), *network.model.inputs])
    first = frames[0]
    anchors = first.unit(network.anchors.boxes(first.molded.shape[:2]))
    classes = network.meta_size - len(first.meta(0))
    known = {
        "input_image": np.stack([frame.molded for frame in frames]) * network.pixel_spread,
        "input_image_meta": np.stack([frame.meta(classes) for frame in frames]).astype(np.float32),
        "input_anchors": np.stack([anchors] * len(frames)),
        # With no RPN, the one RoI is the whole image.
        "input_roi": np.stack([frame.unit(frame.window[None]) for frame in frames]),
    }
    inputs = {tensor.name: known[tensor.name] for tensor in network.model.inputs}

    def compute(given: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs = graph([given[name] for name in inputs])
        return {name: keras.ops.cast(outputs[i], "float32") for i, name in enumerate(tensors)}

    outputs = Compiled(compute, xla=network.xla, varying={}, reads=graph.variables)(inputs)
    return {name: np.asarray(outputs[name]) for name in tensors}


def stages(predictor: Predictor, frame: Frame) -> dict[str, np.ndarray]:
    """The anchors and the proposals before and after NMS, in the image's own pixels."""
    network, canvas = predictor.network, frame.molded.shape[:2]
    if not network.rpn:
        raise ConfigError("stages shows the work of an RPN, and this model has none.")
    rules, levels = network.conventions, network.box_pool.levels
    found = predictor.propose(frame, predictor.features(frame), network.proposer.count)
    entering, kept = found["entering_valid"], found["valid"]
    rois = found["boxes"][kept]
    pooled_from = assign_levels(rois, np.array(canvas, np.float32), levels[0], levels[-1], rules)
    return {
        "anchors": frame.restore(network.anchors.boxes(canvas) - rules.end_shift, rules),
        "proposals_before_nms": frame.restore_inside(found["entering_boxes"][entering], rules),
        "objectness": expit(found["entering_scores"][entering]),
        "proposals": frame.restore_inside(rois, rules),
        "proposal_scores": expit(found["scores"][kept]),
        "proposal_levels": np.asarray(pooled_from),
    }


def _objectness_names(network: Network) -> dict[str, int]:
    return {f"objectness{k}": index for index, k in enumerate(network.levels) if network.rpn}


def _tensor(network: Network, name: str) -> Tensor:
    if name in network.maps:
        return network.maps[name]
    outputs = {layer.name: layer.output for layer in network.model.layers}
    if not isinstance(outputs.get(name), keras.KerasTensor):
        known = ", ".join([*sorted(network.maps), *_objectness_names(network)])
        raise ConfigError(f"{name!r} is none of {known}, and no layer of model.keras_model.")
    return outputs[name]


def _without_padding(level: np.ndarray, frame: Frame) -> np.ndarray:
    cells = np.tile(np.divide(level.shape[:2], frame.molded.shape[:2]), 2) * frame.window
    (top, left), (bottom, right) = cells[:2].astype(int), np.ceil(cells[2:]).astype(int)
    return level[top:bottom, left:right]
