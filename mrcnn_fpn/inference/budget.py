"""When an image needs more proposals than it was given. Rows have no batch axis."""

import numpy as np

from mrcnn_fpn.network.rois import ProposalLayer
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.ops.types import Namespace, Tensor

CONFIDENT = 0.5
_PROPOSALS_PER_OBJECT = 10
_MOST_LEVELS = 5


def is_crowded(found: Scored, budget: Tensor, cap: int | None, xp: Namespace = np) -> Tensor:
    """Whether confident detections have too few proposals each, and no cap was reached."""
    crowded = _count(found.scores >= CONFIDENT, xp) * _PROPOSALS_PER_OBJECT > budget
    return crowded if cap is None else crowded & (_count(found.valid, xp) < cap)


def is_filled(
    proposer: ProposalLayer,
    entering: Scored,
    proposals: Scored,
    budget: Tensor,
    logit: float = 0.0,
    xp: Namespace = np,
) -> Tensor:
    """Whether anchors with an objectness over `logit` were cut off, by NMS or before it."""
    by_nms = proposals.valid[-1] & (proposals.scores[-1] > logit)
    if proposer.candidates:
        return by_nms
    likely = (entering.scores > logit)[None]
    if proposer.conventions.proposals_per_level:
        likely = likely & xp.equal(entering.labels, np.arange(_MOST_LEVELS, dtype="int32")[:, None])
    return by_nms | (xp.max(_count(likely, xp)) >= proposer.candidate_count(budget))


def _count(flags: Tensor, xp: Namespace) -> Tensor:
    return xp.sum(xp.where(flags, 1, 0), axis=-1)
