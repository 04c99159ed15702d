"""Datasets, images, augmentation and batching. Needs no deep-learning framework."""
