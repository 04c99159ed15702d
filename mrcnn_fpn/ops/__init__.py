"""Pure tensor functions: boxes, anchors, matching, NMS and RoI pooling."""
