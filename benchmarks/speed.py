"""Time Mask R-CNN R50-FPN beside torchvision, in one run and on the same work.

    python benchmarks/speed.py --peer-python PYTHON --peer-script torchvision_speed.py

Both have random weights and 81 classes. Detection goes from an 800×1088 array to the result, with
1,000 proposals and 100 masks. A training step takes two 512×512 images with 32 objects each, 2,000
proposals and 512 RoIs an image, with SGD on all but the first stage; ours includes loading.
The peer script is called as `SCRIPT DEVICE HxW MODE:BATCH:DTYPE` and prints `{"ms": ...}`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import mrcnn_fpn
from mrcnn_fpn import Config, Dataset, hardware
from mrcnn_fpn.commands.framework import load_framework
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask

SIZES = {"infer": (800, 1088), "train": (512, 512)}
PRECISIONS = {"fp32": "float32", "bf16": "bfloat16"}
CLASSES, OBJECTS, WARM_UP, REPEATS = 81, 32, 2, 5
IMAGE = np.random.default_rng(0).integers(0, 256, (*SIZES["infer"], 3), np.uint8)


class Noise(Dataset):
    """Random pixels and objects, drawn as the peer draws its own."""

    def __init__(self, count: int) -> None:
        super().__init__()
        for class_id in range(1, CLASSES):
            self.add_class("noise", class_id, f"class {class_id}")
        for index in range(count):
            self.add_image("noise", index, None)
        self.prepare()

    def load_image(self, image_id: int) -> np.ndarray:
        return np.random.default_rng(image_id).integers(0, 256, (*SIZES["train"], 3), np.uint8)

    def load_instances(self, image_id: int) -> Instances:
        rng, side = np.random.default_rng(image_id), SIZES["train"][0]
        corners = (rng.random((OBJECTS, 2)) * side * 0.6).astype(int)
        sides = (20 + rng.random((OBJECTS, 2)) * side * 0.35).astype(int)
        masks = [BoxMask(*c, rng.random(s) > 0.5) for c, s in zip(corners, sides, strict=True)]
        return Instances.from_masks(SIZES["train"], masks, rng.integers(1, CLASSES, OBJECTS))


def build(precision: str):
    from mrcnn_fpn import MaskRCNN

    config = Config(
        NUM_CLASSES=CLASSES,
        WEIGHTS=None,
        PRECISION=precision,
        IMAGE_RESIZE_MODE="none",
        POST_NMS_ROIS_INFERENCE=1000,
        DETECTION_MAX_INSTANCES=100,
        DETECTION_MIN_CONFIDENCE=0.0,
        DETECTION_NMS_THRESHOLD=0.5,
        TRAIN_ROIS_PER_IMAGE=512,
        ROI_POSITIVE_RATIO=0.25,
        TRAIN_LAYERS="3+",
        OPTIMIZER="sgd",
        LEARNING_RATE=1e-6,
        VALIDATION_STEPS=0,
    )
    model = MaskRCNN(config=config)
    # Assigning to the fresh weights tells the model that random ones are meant.
    model.keras_model.set_weights([weights * 0.999 for weights in model.keras_model.get_weights()])
    return model


def export_int8(folder: str) -> None:
    """Random weights leave scores tied, so no export of them could pass the usual check."""
    from mrcnn_fpn.export import openvino_files
    from mrcnn_fpn.export.tracing import Source

    source = Source(build("float32")._core)
    openvino_files.write(source, Path(folder, "model.xml"), [source.core.frame(IMAGE)])


def time_detection(model) -> list[float]:
    seconds = []
    warnings.filterwarnings("ignore", "DETECTION_MAX_INSTANCES")
    for _ in range(WARM_UP + REPEATS):
        started = time.perf_counter()
        (result,) = model.detect([IMAGE])
        seconds.append(time.perf_counter() - started)
        assert len(result.box_masks) == 100
    return seconds[WARM_UP:]


def time_training(model) -> list[float]:
    import keras

    ends = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: ends.append(time.perf_counter())
    )
    model.train(Noise(2 * (WARM_UP + REPEATS)), epochs=1, custom_callbacks=[clock])
    return np.diff(ends)[WARM_UP - 1 :].tolist()


def measure(command: list[str]) -> tuple[float, float]:
    """Milliseconds and peak megabytes of one job, in a process of its own."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return json.loads(output.splitlines()[-1])["ms"], usage.ru_maxrss / 1024


def print_row(job: str, ours: tuple[float, float], peer: tuple[float, float]) -> None:
    times = f"{ours[0]:,.0f} | {peer[0]:,.0f} | {peer[0] / ours[0]:.2f}"
    print(f"| {job} | {times} | {ours[1]:,.0f} | {peer[1]:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", help="an interpreter that has torchvision")
    parser.add_argument("--peer-script")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"], help="for the peer")
    parser.add_argument("--job", help="time one of ours, such as infer:fp32, and print JSON")
    parser.add_argument("--int8", metavar="DIR", help="also time an int8 export, made there")
    args = parser.parse_args()
    if args.job:
        mode, dtype = args.job.split(":")
        load_framework()
        if mode == "export":
            export_int8(args.int8)
            return
        model = mrcnn_fpn.load_model(args.int8) if dtype == "int8" else build(PRECISIONS[dtype])
        seconds = (time_detection if mode == "infer" else time_training)(model)
        print(json.dumps({"ms": statistics.median(seconds) * 1000}))
        return
    if not (args.peer_python and args.peer_script):
        parser.error("give --peer-python and --peer-script, or --job")

    has_half = args.device == "cuda" or hardware.has_native_bfloat16()
    print("| job | ours, ms | torchvision, ms | ratio | ours, MB | torchvision, MB |")
    print("|---|---|---|---|---|---|")
    ours = [sys.executable, __file__, *(["--int8", args.int8] if args.int8 else []), "--job"]
    if args.int8:
        subprocess.run([*ours, "export:int8"], check=True, stdout=sys.stderr)
    for mode, (height, width) in SIZES.items():
        peer, peers = [args.peer_python, args.peer_script, args.device, f"{height}x{width}"], []
        for dtype in PRECISIONS if has_half else ["fp32"]:
            peers.append(measure([*peer, f"{mode}:{1 if mode == 'infer' else 2}:{dtype}"]))
            print_row(f"{mode}:{dtype}", measure([*ours, f"{mode}:{dtype}"]), peers[-1])
        if args.int8 and mode == "infer":
            print_row("infer:int8", measure([*ours, "infer:int8"]), min(peers))


if __name__ == "__main__":
    main()
