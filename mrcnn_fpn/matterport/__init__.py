"""The rest of matterport/Mask_RCNN's interface, which `model` and `utils` hand out."""
