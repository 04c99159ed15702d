"""Compiled prediction and its results."""
