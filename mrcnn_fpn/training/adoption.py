"""Bringing a model and a dataset together before the first step: start, classes and parts."""

import numpy as np

from mrcnn_fpn.checkpoints.imagenet import SHA256, imagenet_path
from mrcnn_fpn.checkpoints.inheritance import CLASS_LAYERS
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import StoredModel
from mrcnn_fpn.config import Config
from mrcnn_fpn.core import Core
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.proposals import WithProposals
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.messages import log, some
from mrcnn_fpn.settings.survey import FROM_DATA, survey_objects
from mrcnn_fpn.settings.systems import SELECTIVE_SEARCH


def check_classes(core: Core, dataset: Dataset) -> None:
    """Refuse a dataset that cannot be trained on, or that the user's settings contradict."""
    if not len(dataset.image_ids):
        raise DataError("The training set has no images. If you added some, call prepare().")
    count, config = len(dataset.class_names), core.config
    if count < 2:
        raise DataError("The training set has no classes. Label some objects, or call add_class.")
    if config.is_fixed("NUM_CLASSES") and count != config.NUM_CLASSES:
        hint = " NUM_CLASSES must count the background." if count - 1 == config.NUM_CLASSES else ""
        raise ConfigError(
            f"NUM_CLASSES is {config.NUM_CLASSES}, but the dataset has {count} classes with the "
            f"background ({some(dataset.class_names)}).{hint}"
        )


def starting_weights(config: Config) -> StoredModel | None:
    source = config.WEIGHTS
    if source == "imagenet":
        if config.BACKBONE not in SHA256 and not config.is_fixed("WEIGHTS"):
            return None
        source = str(imagenet_path(str(config.BACKBONE)))
    return None if source is None else open_weights(source)


def load_start(core: Core, dataset: Dataset) -> None:
    """Load what WEIGHTS names, unless the model has weights already."""
    config = core.config
    stored = None if core.has_weights else starting_weights(config)
    if stored is None:
        return
    count = len(dataset.class_names)
    if stored.system is None and not config.is_fixed("NUM_CLASSES") and not core.names_known:
        config.fill("NUM_CLASSES", count, FROM_DATA)
    refit = core.parts.boxes and stored.settings.get("NUM_CLASSES", count) != count
    core.load(stored, CLASS_LAYERS if refit else (), fine_tuning=True)
    if refit:
        _say_reset(stored.settings["NUM_CLASSES"], count)


def adopt(core: Core, dataset: Dataset) -> Dataset:
    """Fit the model's classes and parts to the dataset; gives that in the model's class order."""
    config, ours, theirs = core.config, core.class_names[1:], list(dataset.class_names[1:])
    fixed = config.is_fixed("CLASS_NAMES") and core.names_known
    if core.names_known and (set(ours) == set(theirs) or (fixed and set(ours) & set(theirs))):
        dataset = dataset.with_classes(core.class_names) if ours != theirs else dataset
        is_new = False
    elif fixed and len(ours) != len(theirs):
        raise ConfigError(f"CLASS_NAMES has {some(ours)}, but the dataset has {some(theirs)}.")
    else:
        # Unnamed classes are taken to be these, and so is a single class under another name.
        is_new = len(ours) != len(theirs) or (core.names_known and not fixed and len(ours) > 1)

    facts = {
        "NUM_CLASSES": len(dataset.class_names),
        "CLASS_NAMES": list(dataset.class_names),
        "CATEGORY_IDS": [
            i if isinstance(i, int | np.integer) else str(i) for i in dataset.category_ids
        ],
    }
    settings = {name: (v, FROM_DATA) for name, v in facts.items() if not config.is_fixed(name)}
    system = core.system
    if not dataset.has_masks and (core.parts.segments or config.SEGMENT_WINDOWS is not None):
        needing = core.system if core.parts.segments else "SEGMENT_WINDOWS"
        raise DataError(f"{needing} needs masks to learn from, and the labels are boxes only.")
    if core.has_masks and not dataset.has_masks:
        log.info("The labels are boxes only, so the model is a Faster R-CNN, with no mask head.")
        system = "FasterRCNN"
    if is_new and core.has_weights and CLASS_LAYERS[0] not in core.network.unset():
        _say_reset(len(ours) + 1, len(theirs) + 1)
    if is_new or system != core.system:
        core.rebuild(system, settings, CLASS_LAYERS if is_new else ())
    for name, (value, reason) in settings.items():
        config.fill(name, value, reason)
    return dataset


def for_loader(core: Core, dataset: Dataset) -> Dataset:
    """The dataset with its proposals, for a model that makes none of its own."""
    if not core.parts.takes_proposals:
        return dataset
    if core.proposal_source.is_empty and "proposals" not in dataset.image_info[0]:
        log.info("No PROPOSALS were given, so they come from selective search.")
        core.config.fill("PROPOSALS", SELECTIVE_SEARCH, "none were given")
    return WithProposals(dataset, core.proposal_source)


def record_sizes(core: Core, dataset: Dataset) -> None:
    """Store the sizes of the images and objects, which tiled detection goes by."""
    config, objects = core.config, survey_objects(dataset)
    long_sides = objects.image_shapes.max(axis=1)
    sizes = {"TRAINED_IMAGE_SIDES": [int(long_sides.min()), int(long_sides.max())]}
    if len(objects.sides):
        scales = np.array([image_scale(tuple(shape), config) for shape in objects.image_shapes])
        sides = objects.sides.max(axis=1) * scales[objects.images]
        sizes["TRAINED_OBJECT_SIZES"] = np.percentile(sides, [1, 99.5]).round(2).tolist()
    for name, value in sizes.items():
        if not config.is_fixed(name):
            config.fill(name, value, FROM_DATA)


def _say_reset(before: int, now: int) -> None:
    log.info(
        "The weights are for other classes (%d with the background; the data has %d), so %s start "
        "afresh.",
        before,
        now,
        ", ".join(CLASS_LAYERS),
    )
