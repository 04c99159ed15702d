"""Keras layers and functional graphs. They predict; training and inference build on them."""
