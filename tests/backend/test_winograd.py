import numpy as np
import pytest

from mrcnn_fpn.backend import winograd

tf = pytest.importorskip("tensorflow")


# The last is too small for the transforms, and takes the direct convolution.
@pytest.mark.parametrize("shape", [(1, 72, 72), (2, 53, 50), (30, 14, 14), (1, 1, 5001), (2, 3, 5)])
def test_values_and_gradients_equal_the_direct_convolution(shape):
    rng = np.random.default_rng(0)
    x, kernel, upstream = (
        tf.constant(rng.normal(size=size), "float32")
        for size in ((*shape, 5), (3, 3, 5, 4), (*shape, 4))
    )

    def with_gradients(convolve, x):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = convolve(x, kernel)
        return y, *tape.gradient(y, [x, kernel], upstream)

    any_size = [tf.TensorSpec((None, None, None, 5))]
    ours = tf.function(lambda x: with_gradients(winograd.convolve, x), input_signature=any_size)(x)
    direct = with_gradients(lambda x, k: tf.nn.conv2d(x, k, 1, "SAME"), x)

    for found, expected in zip(ours, direct, strict=True):
        np.testing.assert_allclose(found, expected, atol=3e-5 * np.std(expected))
