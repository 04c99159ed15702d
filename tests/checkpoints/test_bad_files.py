import argparse
import os
import pickle
import zipfile

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from mrcnn_fpn import load_model
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.torch_files import read_state_dict
from mrcnn_fpn.errors import WeightsError
from tests.checkpoints.files import RECORDED, torchvision_state, write_keras2, write_pth

SMALL = {"conv1.weight": np.ones((4, 3, 7, 7), np.float32)}
DENSE = {"dense": {"dense/kernel:0": np.ones((30, 30), np.float32)}}


@pytest.mark.parametrize("name", ["zip.pth", "legacy.pth"])
def test_files_from_torch_save_are_read_exactly(name):
    """They hold views of arange(24) under "model", beside an epoch and an empty optimizer."""
    base = np.arange(24.0).reshape(2, 3, 4)
    expected = {"float": base, "view": base[1, :, 1:3].T, "scalar": 5, "empty": np.zeros((0, 2))}
    expected |= dict.fromkeys(("half", "bfloat16", "double", "parameter"), base)
    np.testing.assert_equal(read_state_dict(RECORDED / name, "view".__eq__), expected)


@pytest.mark.parametrize("kind", ["zip", "legacy", "h5"])
def test_a_file_cut_anywhere_is_refused(kind, tmp_path):
    path = tmp_path / "weights"
    write_keras2(path, DENSE) if kind == "h5" else write_pth(path, SMALL, kind == "legacy")
    whole = path.read_bytes()
    for size in (0, 3, 20, 150, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(WeightsError, match="cut short"):
            load_model(path)


@pytest.mark.parametrize("name", ["zip.pth", "legacy.pth"])
def test_damage_anywhere_raises_nothing_but_our_error(name, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / name
    for _ in range(100):
        data = bytearray((RECORDED / name).read_bytes())
        data[rng.integers(len(data))] = rng.integers(32, 110)
        path.write_bytes(data)
        with pytest.raises(WeightsError):
            open_weights(path)


@pytest.mark.parametrize("kind", ["zip", "legacy", "pickle"])
def test_a_pickle_that_names_anything_else_runs_nothing(kind, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "weights.pth"
    for extra, named in ((MakesFolder(), "mkdir"), (argparse.Namespace(), "argparse.Namespace")):
        if kind == "pickle":
            path.write_bytes(pickle.dumps(extra))
        else:
            write_pth(path, {"model": SMALL, "extra": extra}, kind == "legacy")
        with pytest.raises(WeightsError, match=f"more than tensors.*{named}"):
            load_model(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "layout", [(1, (588,), (1,)), (0, (2,), (10**9,)), (5, (3,), (-4,)), (0, (10**9,), (0,))]
)
def test_a_tensor_cannot_reach_outside_its_storage(layout, tmp_path):
    with pytest.raises(WeightsError, match="a tensor"):
        open_weights(write_pth(tmp_path / "a.pth", SMALL, describe=lambda *_: layout))


def test_other_networks_are_named_as_such(tmp_path):
    vgg = {"features.0.weight": SMALL["conv1.weight"]}
    save_file(vgg, tmp_path / "vgg.safetensors")
    state = torchvision_state("narrow_faster")
    keypoints = {**state, "roi_heads.keypoint_head.0.weight": SMALL["conv1.weight"]}
    paths = {
        "features.0.weight": write_pth(tmp_path / "vgg.pth", vgg),
        "features.0": tmp_path / "vgg.safetensors",
        "keypoint_head": write_pth(tmp_path / "keypoints.pth", keypoints),
        "dense": write_keras2(tmp_path / "dense.h5", DENSE),
    }
    for clue, path in paths.items():
        with pytest.raises(WeightsError, match=f"another network.*{clue}"):
            load_model(path)


def test_other_files_are_named_as_such(tmp_path):
    (tmp_path / "pointer.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.jpg", "")
    h5py.File(tmp_path / "data.h5", "w").close()
    for name, clue in {"pointer.h5": "LFS", "photos.zip": "zip", "data.h5": "HDF5"}.items():
        with pytest.raises(WeightsError, match=clue):
            load_model(tmp_path / name)
    with pytest.raises(WeightsError, match=r"no weights file.*by name: coco"):
        load_model("cocco")


def test_an_h5_file_cannot_read_other_files(tmp_path):
    other = write_keras2(tmp_path / "other.h5", DENSE)
    link = h5py.ExternalLink(str(other), "dense/dense/kernel:0")
    with pytest.raises(WeightsError, match="is a link"):
        open_weights(write_keras2(tmp_path / "a.h5", {"dense": {"dense/kernel:0": link}}))
