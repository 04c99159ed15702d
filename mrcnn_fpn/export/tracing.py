"""`Source`: a model as the TensorFlow functions that every format is converted from."""

import copy

import tensorflow as tf

from mrcnn_fpn.backend import kernels
from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.checkpoints.stored import model_metadata
from mrcnn_fpn.core import Core
from mrcnn_fpn.export.framing import Framed, frame_images, input_dtype
from mrcnn_fpn.export.graph import Graph
from mrcnn_fpn.ops.types import Tensor


class Source:
    """A float32 copy of a model.

    Attributes:
        specs: Of the arguments of `detect`; `framed_specs` are those of `detect_framed`.
    """

    def __init__(self, core: Core) -> None:
        stored, config = core.saved(), copy.copy(core.config)
        config.PRECISION = "float32"
        self.core = Core(config, core.system)
        self.core.load(stored)
        self.config, self.class_names = self.core.config, self.core.class_names
        self.min_score = float(config.DETECTION_MIN_CONFIDENCE)
        self.metadata = model_metadata(stored)
        self.variables = self.core.network.model.variables
        self._graph = Graph(self.core.network, self.config)
        batch = (None, None, None, config.IMAGE_CHANNEL_COUNT)
        least = tf.TensorSpec((), name="min_score")
        self.specs = [tf.TensorSpec(batch, input_dtype(config), "images"), least]
        shapes = zip((batch, (4,), (2,)), Framed._fields, strict=True)
        self.framed_specs = [*(tf.TensorSpec(shape, name=name) for shape, name in shapes), least]

    def frame(self, images: Tensor) -> Tensors:
        return frame_images(images, self.config, self.core.conventions)._asdict()

    def detect_framed(
        self, molded: Tensor, window: Tensor, shape: Tensor, min_score: Tensor
    ) -> Tensors:
        with kernels.exporting():
            return self._graph(Framed(molded, window, shape), min_score)

    def detect(self, images: Tensor, min_score: Tensor) -> Tensors:
        return self.detect_framed(**self.frame(images), min_score=min_score)
