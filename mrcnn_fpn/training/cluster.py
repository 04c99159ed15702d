"""What has to hold for several machines to stay in step."""

import zlib

import numpy as np

from mrcnn_fpn.backend.replicas import require_alone
from mrcnn_fpn.checkpoints.inheritance import MACHINE_SETTINGS
from mrcnn_fpn.core import Core
from mrcnn_fpn.errors import ConfigError, TrainingError
from mrcnn_fpn.training.schedule import RunState


def check_cluster(core: Core, minutes: float | None) -> None:
    """Refuse what would let one machine decide to stop alone."""
    require_alone(core.config.GPU_COUNT)
    if core.replicas.is_cluster and minutes is not None:
        raise ConfigError("Several machines train for a number of epochs, not of minutes.")
    for name in ("EARLY_STOPPING_PATIENCE", "ALTERNATING_TRAINING"):
        if core.replicas.is_cluster and getattr(core.config, name):
            raise ConfigError(f"{name} works on one machine only.")


def require_same_start(core: Core, state: RunState, data: str) -> None:
    """Each machine applies the averaged update to its own copy, so the copies must start equal."""
    if not core.replicas.is_cluster:
        return
    model = core.snapshot()
    settings = {k: v for k, v in model.settings.items() if k not in MACHINE_SETTINGS}
    checksum = zlib.crc32(repr((state.step, data, settings)).encode())
    for tensor in model.tensors.values():
        checksum = zlib.crc32(tensor.tobytes(), checksum)
    bits = np.unpackbits(np.array([checksum], ">u4").view(np.uint8)).astype(np.float32)
    if not np.allclose(core.replicas.mean(bits), bits, atol=1e-4):
        raise TrainingError(
            "The machines differ in their data, settings, weights or checkpoint. Give each the "
            "same command, and a run's folder that they all see."
        )
