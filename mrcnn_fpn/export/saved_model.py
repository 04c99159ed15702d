"""TensorFlow's SavedModel."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mrcnn_fpn.export.checking import Runner
from mrcnn_fpn.export.tracing import Source


def write(source: Source, folder: Path) -> None:
    module = tf.Module()
    module.weights = [variable.value for variable in source.variables]
    module.detect = tf.function(source.detect, source.specs, autograph=False)

    def serve(images: Any) -> Any:
        return module.detect(images, source.min_score)

    module.serve = tf.function(serve, source.specs[:1], autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures=module.serve, options=options)
    (folder / "assets.extra").mkdir()
    (folder / "assets.extra" / "class_names.json").write_text(json.dumps(source.class_names))


def runner(folder: Path) -> Runner:
    module = tf.saved_model.load(str(folder))
    return lambda images, least: {
        name: np.asarray(value) for name, value in module.detect(images, least).items()
    }
