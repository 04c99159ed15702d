"""A dataset as a model that only proposes sees it."""

import numpy as np

from mrcnn_fpn.data.dataset import BACKGROUND, UNNAMED, Dataset
from mrcnn_fpn.data.views import View


class OneClass(View):
    """Every object is of the class "object"."""

    def __init__(self, parent: Dataset) -> None:
        parent._require_prepared()
        super().__init__(parent, names=[BACKGROUND, UNNAMED])

    def _follow(self, names: list[str]) -> None:
        self._index = np.minimum(self._index, 1)
        self.class_info = [self.parent.class_info[0], {"source": "", "id": 1, "name": UNNAMED}]
