"""Compare detections with torchvision's, from the same seeded weights on the same photos.

    python benchmarks/torchvision_parity.py --peer PYTHON [PHOTO...]

PYTHON is an interpreter with torch and torchvision. It runs this file too: it builds each model,
saves it with `torch.save` and detects. This process then opens that `.pth` and detects. The exit
status is 1 unless every detection is within 1 pixel, 1e-3 in score and 0.98 in mask IoU.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BOX_PIXELS, SCORE, MASK_IOU = 1.0, 1e-3, 0.98
# torchvision's caps, which an import leaves off.
CAPS = {"POST_NMS_ROIS_INFERENCE": 1000, "DETECTION_MAX_INSTANCES": 100}
PHOTOS = ("astronaut", "chelsea", "coffee")
# torchvision's own constructors, and narrow models of the same parts for the tests.
FULL = (
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
)
NARROW = ("narrow_v1", "narrow_v2", "narrow_faster")
# Scales of the last layers, which spread scores and keep masks away from ties.
_GAINS = {"cls_logits": 1.0, "bbox_pred": 0.2, "cls_score": 1.5, "mask_fcn_logits": 10.0}


class Gaps(NamedTuple):
    """The worst of each figure over the detections in one photo."""

    counts: tuple[int, int]
    box: float
    score: float
    mask_iou: float

    @property
    def passes(self) -> bool:
        close = self.box <= BOX_PIXELS and self.score <= SCORE and self.mask_iou > MASK_IOU
        return close and self.counts[0] == self.counts[1] > 0


def seeded_state(shapes: dict[str, list[int]]) -> dict[str, np.ndarray]:
    """Weights that keep the signal's size, with batch-norm statistics far from 0 and 1."""
    state = {}
    for key, shape in shapes.items():
        # The legacy generator's stream is frozen, so stored outputs stay valid.
        noise = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
        module, _, kind = key.rpartition(".")
        if len(shape) > 1:
            fan_in = shape[0] if "conv5_mask" in key else math.prod(shape[1:])
            gain = _GAINS.get(module.rpartition(".")[2], 0.7 if ".fpn." in key else 1.3)
            if "mask_fcn_logits" in key and fan_in == 256:
                # The full models' logits are large already. Between cells that saturate at 0 and
                # 1 lie pixels of exactly a half, which rounding would decide.
                gain = 0.2
            value = noise * gain * math.sqrt(3 / fan_in)
        elif kind == "weight":
            closes_block = module.endswith(("bn2", "bn3"))
            value = (0.5 if closes_block else 1.0) * (1 + 0.3 * noise)
        else:
            value = 1 + 0.5 * noise if kind == "running_var" else 0.2 * noise
        state[key] = np.asarray(value, np.int64 if kind == "num_batches_tracked" else np.float32)
    return state


def photos(paths: list[Path]) -> list[np.ndarray]:
    """The given files, or scikit-image's photos: square, wide, and tall with odd sides."""
    import skimage.data

    from mrcnn_fpn.data.images import read_image

    if paths:
        return [read_image(path) for path in paths]
    square, wide, cup = (getattr(skimage.data, name)() for name in PHOTOS)
    return [square, wide, cup[:397, 200:361].copy()]


def gaps(result: Any, theirs: dict[str, np.ndarray]) -> Gaps:
    """Each of torchvision's detections against our nearest of the same class."""
    box, score, mask_iou = 0.0, 0.0, 1.0
    masks = result.get("masks")
    for index, corners in enumerate(theirs["boxes"][:, [1, 0, 3, 2]] if result.count else ()):
        distances = np.abs(result["boxes"] - corners).max(axis=1)
        distances[result["class_ids"] != theirs["labels"][index]] = np.inf
        ours = distances.argmin()
        box = max(box, distances[ours])
        score = max(score, abs(result["scores"][ours] - theirs["scores"][index]))
        if masks is not None:
            a, b = masks[..., ours], np.unpackbits(theirs["masks"][index], -1, masks.shape[1]) > 0
            mask_iou = min(mask_iou, (a & b).sum() / (a | b).sum() if (a | b).any() else 1.0)
    return Gaps((result.count, len(theirs["boxes"])), float(box), float(score), float(mask_iou))


def compare(path: Path, images: list[np.ndarray], recorded: Any) -> list[Gaps]:
    """Open the weights at `path` and hold their detections against what the peer `recorded`."""
    from mrcnn_fpn import load_model

    model = load_model(path, PRECISION="float32", **json.loads(str(recorded["settings"])))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DETECTION_MAX_INSTANCES")
        results = model.detect(images)
    names = ("boxes", "labels", "scores", "masks")
    return [
        gaps(result, {name: recorded[f"{name}{i}"] for name in names if f"{name}{i}" in recorded})
        for i, result in enumerate(results)
    ]


def _narrow(name: str, **options: Any) -> Any:
    from torch import nn
    from torchvision.models import detection, resnet18

    faster, mask, width, classes = detection.faster_rcnn, detection.mask_rcnn, 32, 4
    norm = nn.BatchNorm2d if name == "narrow_v2" else None
    stages = {f"layer{i + 1}": str(i) for i in range(4)}
    backbone = detection.backbone_utils.BackboneWithFPN(
        resnet18(), stages, [64, 128, 256, 512], width, norm_layer=norm
    )
    options["box_predictor"] = faster.FastRCNNPredictor(64, classes)
    options["box_head"] = faster.TwoMLPHead(width * 49, 64)
    if norm:
        options["rpn_head"] = detection.rpn.RPNHead(width, 3, conv_depth=2)
        options["box_head"] = faster.FastRCNNConvFCHead((width, 7, 7), [width] * 4, [64], norm)
    if name == "narrow_faster":
        return detection.FasterRCNN(backbone, **options)
    options["mask_head"] = mask.MaskRCNNHeads(width, [16] * 4, 1, norm)
    options["mask_predictor"] = mask.MaskRCNNPredictor(16, 16, classes)
    return detection.MaskRCNN(backbone, **options)


def run_peer(folder: Path, name: str, settings: dict[str, int]) -> None:
    """In the peer's interpreter: write `name`.pth, and its detections to `name`.npz."""
    import torch
    from torchvision.models import detection

    options = {
        "min_size": settings["IMAGE_MIN_DIM"],
        "max_size": settings["IMAGE_MAX_DIM"],
        "rpn_pre_nms_top_n_test": settings["POST_NMS_ROIS_INFERENCE"],
        "rpn_post_nms_top_n_test": settings["POST_NMS_ROIS_INFERENCE"],
        "box_detections_per_img": settings["DETECTION_MAX_INSTANCES"],
    }
    if name in NARROW:
        model = _narrow(name, **options)
    else:
        model = getattr(detection, name)(weights=None, weights_backbone=None, **options)
    shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
    model.load_state_dict({key: torch.from_numpy(v) for key, v in seeded_state(shapes).items()})
    # As with the released files, v1 takes the legacy format.
    is_zip = name.endswith("v2")
    torch.save(model.state_dict(), folder / f"{name}.pth", _use_new_zipfile_serialization=is_zip)
    recorded = {"shapes": json.dumps(shapes), "settings": json.dumps(settings)}
    for index, image in enumerate(np.load(folder / "photos.npz").values()):
        with torch.no_grad():
            [found] = model.eval()([torch.from_numpy(image).permute(2, 0, 1) / 255])
        arrays = {key: value.numpy() for key, value in found.items()}
        if "masks" in arrays:
            arrays["masks"] = np.packbits(arrays["masks"][:, 0] > 0.5, axis=-1)
        recorded |= {f"{key}{index}": value for key, value in arrays.items()}
    np.savez_compressed(folder / f"{name}.npz", **recorded)


def main() -> int:
    if sys.argv[1:2] == ["--as-peer"]:
        for name in sys.argv[4:]:
            run_peer(Path(sys.argv[2]), name, json.loads(sys.argv[3]))
        return 0
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, nargs="*", help="8-bit RGB; default: scikit-image's")
    parser.add_argument("--peer", required=True, metavar="PYTHON")
    parser.add_argument("--models", nargs="+", choices=FULL + NARROW, default=FULL)
    parser.add_argument("--sizes", type=int, nargs=2, default=(800, 1333), metavar=("MIN", "MAX"))
    parser.add_argument("--caps", type=int, nargs=2, default=CAPS.values(), metavar=("ROIS", "N"))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the peer's detections")
    args = parser.parse_args()

    settings = dict(
        zip(("IMAGE_MIN_DIM", "IMAGE_MAX_DIM", *CAPS), (*args.sizes, *args.caps), strict=True)
    )
    images, passed = photos(args.photos), True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.savez(folder / "photos.npz", *images)
        peer = [args.peer, __file__, "--as-peer", scratch, json.dumps(settings), *args.models]
        subprocess.run(peer, check=True)
        print(f"{'model':28}{'photo':>10}{'found':>10}{'box, px':>10}{'score':>10}{'mask IoU':>10}")
        for name in args.models:
            recorded = folder / f"{name}.npz"
            found = compare(folder / f"{name}.pth", images, dict(np.load(recorded)))
            for image, gap in zip(images, found, strict=True):
                size, counts = "{}x{}".format(*image.shape), "{}/{}".format(*gap.counts)
                figures = f"{gap.box:10.4f}{gap.score:10.1e}{gap.mask_iou:10.4f}"
                print(f"{name:28}{size:>10}{counts:>10}{figures}", "" if gap.passes else "FAILS")
                passed &= gap.passes
            if args.keep:
                args.keep.mkdir(parents=True, exist_ok=True)
                (args.keep / recorded.name).write_bytes(recorded.read_bytes())
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
