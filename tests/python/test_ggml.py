"""The reference Q8_0 quantizer of the gguf package."""

import gguf
import numpy as np
import pytest
from tool import SCALES, assert_same, near_ties, quantize, weights


def blocks_of_ties(scale):
    """The first value of each block sets its scale."""
    blocks = near_ties(scale, 112).reshape(-1, 32)
    blocks[:, 0] = np.float32(scale) * 127
    return blocks


@pytest.mark.parametrize("x", [weights(300, 640), np.zeros((2, 32), "f4"), *map(blocks_of_ties, SCALES)])
def test_q8_0(x):
    blocks = gguf.quantize(x, gguf.GGMLQuantizationType.Q8_0).reshape(-1, 34)
    codes, scale, _ = quantize("--like ggml", x)
    assert_same(codes.reshape(-1, 32), blocks[:, 2:].view("i1"))
    assert_same(scale.reshape(-1, 1), blocks[:, :2].copy().view("f2").astype("f4"))
