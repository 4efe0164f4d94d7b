import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from roikit.overlaps import nms

from support import random_boxes


@given(st.integers(0, 10**6), st.integers(0, 200), st.sampled_from([0, 0.3, 0.7, 1]))
def test_nms_on_a_grid_keeps_what_torchvision_s_does(seed, count, iou):
    rng = np.random.default_rng(seed)
    columns = random_boxes(rng, count), rng.random(count), rng.integers(0, 3, count)
    expected = batched_nms(*map(torch.from_numpy, columns), iou)
    assert nms(*columns, iou).tolist() == expected.tolist()
