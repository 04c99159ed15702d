import csv
import shutil

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mrcnn_fpn import MaskRCNN, evaluate, load_model
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError, DataError, TrainingError

TRAIN, VAL = ShapesDataset(8), ShapesDataset(6, seed=1)


class Empty(ShapesDataset):
    def load_mask(self, image_id):
        return np.zeros((128, 128, 0), bool), np.zeros(0, np.int32)


class StopAfterTwo(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = epoch == 1


@pytest.fixture(scope="module")
def settings(tiny_config, shapes_file):
    return lambda **more: tiny_config(
        **{"WEIGHTS": shapes_file, "VALIDATION_STEPS": None, "LEARNING_RATE": 1e-4, **more}
    )


@pytest.fixture(scope="module")
def straight(settings, tmp_path_factory):
    """Four unbroken epochs."""
    model = MaskRCNN(config=settings(), model_dir=tmp_path_factory.mktemp("straight"))
    model.train(TRAIN, VAL, epochs=4)
    return model


def test_a_few_images_are_learnt_by_heart(tiny_config):
    few = ShapesDataset(4)
    model = MaskRCNN(config=tiny_config(AUGMENT_FLIP=False, STEPS_PER_EPOCH=200))
    model.train(few, epochs=1)
    metrics = evaluate(model, few)
    assert metrics["mask_ap50"] > 0.99
    assert metrics["mask_ap"] > 0.7


def test_each_epoch_logs_validation_that_equals_a_separate_evaluation(straight):
    with open(f"{straight.log_dir}/history.csv") as file:
        rows = list(csv.DictReader(file))
    metrics = evaluate(load_model(straight.log_dir), VAL)

    assert [row["epoch"] for row in rows] == ["1", "2", "3", "4"]
    assert all(float(row["val_loss"]) > 0 for row in rows)
    assert float(rows[-1]["val_mask_ap"]) == pytest.approx(metrics["mask_ap"], abs=1e-6)
    assert float(rows[-1]["val_box_ap"]) == pytest.approx(metrics["box_ap"], abs=1e-6)
    assert straight.keras_model.history.history["val_loss"] == straight.history["val_loss"]


def test_tensorboard_reads_each_epochs_figures(straight):
    events = EventAccumulator(f"{straight.log_dir}/tensorboard").Reload().Scalars("val_mask_ap")
    assert [event.step for event in events] == [1, 2, 3, 4]
    assert [event.value for event in events] == pytest.approx(straight.history["val_mask_ap"])


def test_a_stopped_run_resumes_to_the_same_weights(straight, settings, tmp_path):
    folder = tmp_path / "é 猫"
    first = MaskRCNN(config=settings(VALIDATION_STEPS=0), model_dir=folder)
    first.train(TRAIN, epochs=4, custom_callbacks=[StopAfterTwo()])
    assert first.epoch == 2

    second = MaskRCNN(config=settings(VALIDATION_STEPS=0), model_dir=folder)
    second.train(TRAIN, epochs=4)

    assert second.history["rate"] == straight.history["rate"]
    pairs = zip(second.keras_model.get_weights(), straight.keras_model.get_weights(), strict=True)
    for resumed, unbroken in pairs:
        np.testing.assert_array_equal(resumed, unbroken)


def test_a_finished_run_says_so_and_another_run_is_refused(straight, settings, tmp_path):
    folder = shutil.copytree(straight.log_dir, tmp_path / "run")
    before = (folder / "model.safetensors").read_bytes()

    with pytest.warns(UserWarning, match="Nothing to train.*epoch 4"):
        MaskRCNN(config=settings(), model_dir=folder).train(TRAIN, VAL, epochs=3)
    with pytest.raises(TrainingError, match="images or labels"):
        MaskRCNN(config=settings(), model_dir=folder).train(VAL, epochs=9)
    with pytest.raises(TrainingError, match="IMAGES_PER_GPU was 4"):
        MaskRCNN(config=settings(IMAGES_PER_GPU=1), model_dir=folder).train(TRAIN, epochs=9)
    (folder / "checkpoint.safetensors").unlink()
    with pytest.raises(TrainingError, match="would be overwritten"):
        MaskRCNN(config=settings(), model_dir=folder).train(TRAIN, epochs=9)

    assert (folder / "model.safetensors").read_bytes() == before


def test_divergence_names_the_loss_and_spares_the_checkpoint(straight, settings, tmp_path):
    folder = shutil.copytree(straight.log_dir, tmp_path / "run")
    before = (folder / "checkpoint.safetensors").read_bytes()
    with pytest.raises(TrainingError, match=r"diverged.*_loss is"):
        MaskRCNN(config=settings(), model_dir=folder).train(TRAIN, learning_rate=1000, epochs=9)
    assert (folder / "checkpoint.safetensors").read_bytes() == before


def test_images_with_no_objects_teach_background_in_half_precision(settings):
    model = MaskRCNN(config=settings(PRECISION="bfloat16", VALIDATION_STEPS=0))
    model.train(Empty(4), epochs=1)
    losses = {name: values[0] for name, values in model.history.items()}
    assert 0 < losses["rpn_class_loss"] < np.inf
    assert 0 < losses["mrcnn_class_loss"] < np.inf
    assert losses["rpn_bbox_loss"] == losses["mrcnn_bbox_loss"] == losses["mrcnn_mask_loss"] == 0


@pytest.mark.parametrize(
    ("settings_", "arguments", "message"),
    [
        ({"NUM_CLASSES": 3}, {}, "NUM_CLASSES is 3, but the dataset has 4.*background"),
        ({}, {"layers": "head"}, "'head' matches no layer"),
        ({}, {"epochs": 0}, "epochs must be"),
        ({}, {"minutes": -1}, "minutes must be"),
    ],
)
def test_mistakes_are_named_before_the_first_step(tiny_config, settings_, arguments, message):
    with pytest.raises(ConfigError, match=message):
        MaskRCNN(config=tiny_config(**settings_)).train(TRAIN, **arguments)


def test_an_empty_dataset_is_refused(tiny_config):
    with pytest.raises(DataError, match="no images"):
        MaskRCNN(config=tiny_config()).train(ShapesDataset(0))
