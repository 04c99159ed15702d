"""Keras layers and the functional graphs made of them."""

# Imported first, so that a missing or outdated framework gets a clear message.
from mrcnn_fpn import backend  # noqa: F401
