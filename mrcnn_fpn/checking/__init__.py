"""What `mrcnn-fpn check` finds out about a dataset before any training."""
