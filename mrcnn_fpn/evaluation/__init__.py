"""Scoring detections against labels: the COCO figures, and where a model goes wrong."""

from mrcnn_fpn.evaluation.breakdown import Breakdown, Outcome
from mrcnn_fpn.evaluation.metrics import MIN_SCORE, Metrics
from mrcnn_fpn.evaluation.running import evaluate
from mrcnn_fpn.evaluation.scorer import Scorer

__all__ = ["MIN_SCORE", "Breakdown", "Metrics", "Outcome", "Scorer", "evaluate"]
