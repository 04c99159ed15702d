"""Targets, losses, schedules and the training run."""
