"""Random layouts against NumPy, on tensors that span several chunks."""

import numpy as np
import pytest
from tool import apply, assert_same, run

SHAPES = [(700_001,), (3, 400_000), (400_000, 3), (130, 70, 111), (2500, 700), (2, 1, 900, 5, 160)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype, order", [("u1", "C"), (">f4", "C"), ("f8", "F")])
def test_like_numpy(shape, dtype, order):
    random = np.random.default_rng(len(shape))
    x = np.asarray(random.integers(0, 250, shape), dtype, order=order)
    native, listed = x.astype(x.dtype.newbyteorder("=")), lambda items: ",".join(map(str, items))
    assert_same(apply(f"transpose {listed(reversed(range(len(shape))))}", x), native.T)
    for _ in range(3):
        axes, widths = random.permutation(len(shape)), random.integers(0, 3, (len(shape), 2))
        ends = [
            (random.integers(-n, n), None, random.choice([1, 1, -1, 2, -7])) for n in shape[: random.integers(1, 6)]
        ]
        assert_same(apply(f"transpose {listed(axes)}", x), native.transpose(axes))
        assert run(f"transpose {listed(axes)} x.npy --format raw") == native.transpose(axes).tobytes()
        assert_same(apply(f"pad {listed(f'{a}:{b}' for a, b in widths)}", x), np.pad(native, widths))
        got = apply(f"slice {listed(f'{start}::{step}' for start, _, step in ends)}", x)
        assert_same(got, native[tuple(slice(*it) for it in ends)])
