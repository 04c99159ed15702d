"""The devices that the backend sees, and the precision and compiler that suit them."""

from functools import cache

from mrcnn_fpn import backend
from mrcnn_fpn.hardware import has_native_bfloat16, lacks_avx512

# NVIDIA cards have bfloat16 from this compute capability on, and fast float16 from the one before.
_BFLOAT16_CAPABILITY, _FLOAT16_CAPABILITY = 8, 7


@cache
def _gpu_capabilities() -> list[int]:
    """The major compute capability of each GPU; 0 where the maker gives none."""
    if backend.NAME == "jax":
        import jax

        gpus = [device for device in jax.local_devices() if device.platform != "cpu"]
        majors = [str(getattr(gpu, "compute_capability", "")).split(".")[0] for gpu in gpus]
        return [int(major) if major.isdigit() else 0 for major in majors]
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [detail.get("compute_capability", [0])[0] for detail in details]


def gpu_count() -> int:
    return len(_gpu_capabilities())


def uses_xla(setting: bool | str) -> bool:
    """Resolve JIT_COMPILE. On a CPU, TensorFlow's own graph is about twice as fast as XLA."""
    if backend.NAME == "jax":
        return True
    if setting != "auto":
        return bool(setting)
    # The second case arises only if TensorFlow started before this package could prevent it.
    return gpu_count() > 0 or (lacks_avx512() and has_onednn())


def has_onednn() -> bool:
    """Whether TensorFlow runs its CPU kernels through oneDNN."""
    from tensorflow.python.util import _pywrap_util_port

    return _pywrap_util_port.IsMklEnabled()


def compute_dtype(precision: str, xla: bool) -> str:
    """Resolve PRECISION: "auto" is half precision only where that is faster."""
    if precision != "auto":
        return precision
    if gpu_count():
        oldest = min(_gpu_capabilities())
        if oldest >= _BFLOAT16_CAPABILITY:
            return "bfloat16"
        return "float16" if oldest >= _FLOAT16_CAPABILITY else "float32"
    return "bfloat16" if has_native_bfloat16() and not xla else "float32"
