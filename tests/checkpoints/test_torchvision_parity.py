"""Against what torchvision detected with the same seeded weights. To record it again:

python benchmarks/torchvision_parity.py --peer PYTHON --keep tests/checkpoints/recorded \
    --models narrow_v1 narrow_v2 narrow_faster --sizes 160 288 --caps 200 12
"""

import re

import numpy as np
import pytest

from benchmarks.torchvision_parity import NARROW, compare, photos
from mrcnn_fpn.checkpoints.opening import open_weights
from tests.checkpoints.files import recorded, torchvision_state, write_pth


@pytest.mark.parametrize("name", NARROW)
def test_detections_are_torchvisions(name, tmp_path):
    path = write_pth(tmp_path / "model.pth", torchvision_state(name), name != "narrow_v2")
    found = compare(path, photos([]), recorded(name))
    assert [gaps.passes for gaps in found] == [True] * 3, found


def test_old_names_in_a_wrapped_checkpoint_give_the_same_tensors(tmp_path):
    def old_name(key):
        key = re.sub(r"(_blocks\.\d)\.0", r"\1", key).replace("head.conv.0.0", "head.conv")
        return re.sub(r"mask_head\.(\d)\.0", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}", key)

    state = torchvision_state("narrow_v1")
    old = {f"module.{old_name(key)}": value for key, value in state.items()}
    assert "module.roi_heads.mask_head.mask_fcn4.bias" in old
    stale = {key: np.zeros_like(value) for key, value in state.items()}
    checkpoint = {"epoch": 3, "ema": stale, "optimizer": {"state": {0: {}}}, "model": old}
    first = open_weights(write_pth(tmp_path / "new.pth", state))
    second = open_weights(write_pth(tmp_path / "old.pth", checkpoint, legacy=True))
    assert (first.settings, first.conventions) == (second.settings, second.conventions)
    np.testing.assert_equal(first.tensors, second.tensors)
