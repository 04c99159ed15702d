"""Other libraries' weights files, written without those libraries."""

import io
import json
import pickle
import sys
import zipfile
from collections import OrderedDict
from functools import cache
from pathlib import Path
from types import ModuleType
from unittest import mock

import h5py
import numpy as np

from benchmarks.torchvision_parity import seeded_state

RECORDED = Path(__file__).parent / "recorded"


def recorded(name):
    return dict(np.load(RECORDED / f"{name}.npz"))


@cache
def torchvision_state(name):
    return seeded_state(json.loads(str(recorded(name)["shapes"])))


def write_pth(path, content, legacy=False, describe=lambda *fields: fields):
    """As torch.save, with arrays for tensors. `describe` may alter (offset, shape, strides)."""
    torch, utils, storages = ModuleType("torch"), ModuleType("torch._utils"), []
    for module, name in ((torch, "Float"), (torch, "Long"), (utils, "")):
        name = f"{name}Storage" if name else "_rebuild_tensor_v2"
        setattr(module, name, type(name, (), {"__module__": module.__name__}))

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, np.ndarray):
                return NotImplemented
            value = np.require(value, requirements="C")
            layout = describe(0, value.shape, tuple(s // value.itemsize for s in value.strides))
            return utils._rebuild_tensor_v2, (value.ravel().data, *layout, False, OrderedDict())

        def persistent_id(self, value):
            if not isinstance(value, memoryview):
                return None
            storages.append(value)
            kind = torch.FloatStorage if value.itemsize == 4 else torch.LongStorage
            return ("storage", kind, str(len(storages)), "cuda:0", len(value), *[None] * legacy)

    with mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": utils}):
        Pickler(pickled := io.BytesIO(), 2).dump(content)
    keys = [str(index + 1) for index in range(len(storages))]
    if legacy:
        header = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {})]
        data = [len(storage).to_bytes(8, "little") + bytes(storage) for storage in storages]
        path.write_bytes(b"".join([*header, pickled.getvalue(), pickle.dumps(keys, 2), *data]))
        return path
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickled.getvalue())
        for key, storage in zip(keys, storages, strict=True):
            archive.writestr(f"model/data/{key}", bytes(storage))
    return path


def write_keras2(path, groups, root="/"):
    """Keras 2's layout, from {layer: {weight's name: array}}."""
    with h5py.File(path, "w") as file:
        holder = file.require_group(root)
        holder.attrs["layer_names"] = np.array(list(groups), "S")
        for layer, weights in groups.items():
            group = holder.create_group(layer)
            group.attrs["weight_names"] = np.array(list(weights), "S") if weights else []
            for name, value in weights.items():
                group[name] = value
    return path


@cache
def matterport_groups(classes=4, width=16):
    """Matterport's ResNet-50 Mask R-CNN with narrow heads, as {layer: {weight's name: array}}."""
    rng, groups = np.random.default_rng(0), {}

    def add(layer, *shape, norm=None, group=None, gain=1.0):
        kernel = (rng.random(shape, np.float32) - 0.5) * np.float32(gain * 3)
        kernel /= np.sqrt(np.prod(shape[:-1]), dtype=np.float32)
        zeros = np.zeros(shape[-1], np.float32)
        weights = {f"{layer}/kernel:0": kernel, f"{layer}/bias:0": zeros}
        groups.setdefault(group or layer, {}).update(weights)
        for name in ("gamma", "beta", "moving_mean", "moving_variance") if norm else ():
            is_scale = name in ("gamma", "moving_variance")
            groups.setdefault(norm, {})[f"{norm}/{name}:0"] = zeros + is_scale

    add("conv1", 7, 7, 3, 64, norm="bn_conv1", gain=0.02)
    inputs = 64
    for stage, blocks in enumerate(("abc", "abcd", "abcdef", "abc"), 2):
        inner = 16 << stage
        for block in blocks:
            parts = {"2a": (1, 1, inputs, inner), "2b": (3, 3, inner, inner)}
            parts["2c"] = (1, 1, inner, 4 * inner)
            parts |= {"1": (1, 1, inputs, 4 * inner)} if block == "a" else {}
            for part, shape in parts.items():
                name = f"{stage}{block}_branch{part}"
                add(f"res{name}", *shape, norm=f"bn{name}")
            inputs = 4 * inner
        add(f"fpn_c{stage}p{stage}", 1, 1, inputs, width)
        add(f"fpn_p{stage}", 3, 3, width, width)
    add("rpn_conv_shared", 3, 3, width, 2 * width, group="rpn_model")
    add("rpn_class_raw", 1, 1, 2 * width, 6, group="rpn_model")
    add("rpn_bbox_pred", 1, 1, 2 * width, 12, group="rpn_model")
    add("mrcnn_class_conv1", 7, 7, width, 32, norm="mrcnn_class_bn1")
    add("mrcnn_class_conv2", 1, 1, 32, 32, norm="mrcnn_class_bn2")
    add("mrcnn_class_logits", 32, classes)
    add("mrcnn_bbox_fc", 32, 4 * classes)
    for index in range(1, 5):
        add(f"mrcnn_mask_conv{index}", 3, 3, width, width, norm=f"mrcnn_mask_bn{index}")
    add("mrcnn_mask_deconv", 2, 2, width, width)
    add("mrcnn_mask", 1, 1, width, classes)
    return {"input_image": {}, **groups}
