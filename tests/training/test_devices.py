"""Accumulation, several devices and several machines make the update that one device makes."""

import json
import os
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from mrcnn_fpn import MaskRCNN
from mrcnn_fpn.commands.demo import SETTINGS
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError

# Arguments: settings, folder, and an epoch after which to die. SGD shows errors of scale.
TRAIN = """
import json, os, sys
from mrcnn_fpn import backend
if backend.NAME == "tensorflow" and "TF_CONFIG" not in os.environ:
    import tensorflow as tf
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras
from mrcnn_fpn import Config, MaskRCNN
from mrcnn_fpn.data.shapes import ShapesDataset

die = keras.callbacks.LambdaCallback(
    on_epoch_end=lambda epoch, _: epoch + 1 == int(sys.argv[3]) and os.kill(os.getpid(), 9)
)
model = MaskRCNN(config=Config(**json.loads(sys.argv[1])), model_dir=sys.argv[2])
model.train(ShapesDataset(4), epochs=2, custom_callbacks=[die])
"""


@pytest.fixture(scope="module")
def settings(shapes_file):
    fixed = {"PRECISION": "float32", "OPTIMIZER": "sgd", "LEARNING_RATE": 0.002}
    return {**SETTINGS, **fixed, "WEIGHTS": str(shapes_file), "IMAGES_PER_GPU": 2}


@pytest.fixture(scope="module")
def train_here(settings, tiny_config, tmp_path_factory):
    def train(**more):
        folder = tmp_path_factory.mktemp("run")
        model = MaskRCNN(config=tiny_config(**settings | more), model_dir=folder)
        model.train(ShapesDataset(4), epochs=2)
        return folder

    return train


@pytest.fixture(scope="module")
def assert_same_update(train_here, shapes_file):
    def update(folder):
        before, after = load_file(shapes_file), load_file(folder / "model.safetensors")
        return np.concatenate([(after[name] - before[name]).ravel() for name in sorted(before)])

    expected = update(train_here(IMAGES_PER_GPU=4))

    def check(folder):
        assert np.linalg.norm(update(folder) - expected) < 0.01 * np.linalg.norm(expected)

    return check


def test_accumulation_equals_one_batch(train_here, assert_same_update):
    assert_same_update(train_here(GRADIENT_ACCUMULATION=2))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_devices_equal_one(backend, python, settings, assert_same_update, tmp_path):
    if not find_spec(backend):
        pytest.skip(f"needs {backend}")
    arguments = json.dumps(settings | {"GPU_COUNT": 2}), tmp_path, 0
    process = python("-c", TRAIN, *arguments, KERAS_BACKEND=backend, JAX_NUM_CPU_DEVICES="2")
    assert process.returncode == 0, process.stderr
    assert_same_update(tmp_path)


def run_cluster(settings, folder, deaths):
    """Two workers on loopback, to their end; gives their exit statuses and the chief's output."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    workers = []
    for index, death in enumerate(deaths):
        task = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [sys.executable, "-c", TRAIN, json.dumps(settings), folder, str(death)]
        with (folder / f"worker{index}.log").open("w") as log:
            environment = {**os.environ, "TF_CONFIG": task, "no_proxy": "127.0.0.1"}
            root = Path(__file__).parents[2]
            workers.append(subprocess.Popen(command, env=environment, cwd=root, stderr=log))
    try:
        deadline = time.monotonic() + 300
        statuses = [worker.wait(deadline - time.monotonic()) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    return statuses, (folder / "worker0.log").read_text()


@pytest.mark.slow
def test_two_workers_equal_one_device_though_one_is_killed(settings, assert_same_update, tmp_path):
    settings = settings | {"GPU_COUNT": 2}
    statuses, output = run_cluster(settings, tmp_path, deaths=(0, 1))
    assert statuses == [1, -9], output
    assert "Another machine of the cluster has stopped" in output

    statuses, output = run_cluster(settings, tmp_path, deaths=(0, 0))
    assert statuses == [0, 0], output
    assert "Resuming from step 1" in output
    assert_same_update(tmp_path)


def test_machines_of_a_cluster_do_not_train_apart(tiny_config, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": ["a:1", "b:1"]}}))
    with pytest.raises(ConfigError, match=r"2 machines.*GPU_COUNT"):
        MaskRCNN(config=tiny_config()).train(ShapesDataset(4), epochs=1)
