"""The arithmetic that a set of weights was trained with. It travels with them in their file."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mrcnn_fpn.ops.boxes import LAST_PIXEL


@dataclass(frozen=True)
class Conventions:
    """Details in which implementations of Mask R-CNN differ. The defaults are this package's."""

    # How an image is resized and padded, and how boxes and masks return to it.
    framing: Literal["native", "torchvision", "matterport"] = "native"

    # A bottleneck block strides in its first convolution, not its second.
    stride_first: bool = False
    # The stem's max-pool pads all round, not only at the bottom and right.
    pool_pads_all_round: bool = True
    # Convolutions keep a bias even where batch norm follows.
    bias_before_norm: bool = False
    norm_epsilon: float = 1e-5
    pyramid_norm: bool = False
    rpn_convolutions: int = 1
    # Two dense layers, two with batch norm, or four convolutions with batch norm and one dense.
    box_head: Literal["dense", "dense_norm", "convolutional"] = "dense"
    mask_norm: bool = False

    # An anchor's centre within its cell, in strides.
    anchor_offset: float = 0.5
    # Ratios are height / width, half-sides are whole pixels, strides are canvas // map size.
    whole_pixel_anchors: bool = False
    # Inside the network a box ends on its last pixel, not after it.
    inclusive_ends: bool = False
    # A box grows at most 1000 / 16 times in one step.
    limit_growth: bool = True
    # Proposals are picked and suppressed within each level, not over all of them.
    proposals_per_level: bool = False
    # Proposals are clipped to the padded canvas, not to the image.
    proposals_on_canvas: bool = False
    # A RoI's level is the nearest, not the one below (FPN, Eq. 1).
    round_levels: bool = False
    # RoIAlign with cells centred on their pixels, or shifted half a cell; or one sample for each
    # output, from corner to corner.
    roi_sampling: Literal["aligned", "shifted", "corners"] = "aligned"
    # A RoI is a candidate for its best class alone.
    best_class_only: bool = False

    @property
    def end_shift(self) -> np.ndarray:
        """Take this off a box in pixels to get the network's coordinates."""
        return LAST_PIXEL * self.inclusive_ends


TORCHVISION = Conventions(
    framing="torchvision",
    anchor_offset=0.0,
    whole_pixel_anchors=True,
    proposals_per_level=True,
    roi_sampling="shifted",
)
TORCHVISION_V2 = replace(
    TORCHVISION, pyramid_norm=True, rpn_convolutions=2, box_head="convolutional", mask_norm=True
)
MATTERPORT = Conventions(
    framing="matterport",
    stride_first=True,
    pool_pads_all_round=False,
    bias_before_norm=True,
    norm_epsilon=1e-3,
    box_head="dense_norm",
    mask_norm=True,
    anchor_offset=0.0,
    inclusive_ends=True,
    limit_growth=False,
    proposals_on_canvas=True,
    round_levels=True,
    roi_sampling="corners",
    best_class_only=True,
)
