"""PyTorch's observers and quantizers."""

import numpy as np
import pytest
import torch
from tool import LAYERS, SCALES, accumulators, apply, assert_same, near_ties, quantize, weights
from torch.ao.quantization import MinMaxObserver, PerChannelMinMaxObserver

pytestmark = pytest.mark.filterwarnings("ignore")
TYPES = {"int8": torch.qint8, "uint8": torch.quint8}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("dtype, zero", [("int8", 0), ("int8", -7), ("uint8", 131)])
def test_given_parameters(scale, dtype, zero):
    x = near_ties(scale)
    theirs = torch.quantize_per_tensor(torch.from_numpy(x), scale, zero, TYPES[dtype]).int_repr()
    assert_same(apply(f"quantize --like torch --dtype {dtype} --scale {scale} --zero-point {zero}", x), theirs)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("per_row", [True, False])
def test_observers(dtype, symmetric, per_row):
    x = weights(200, 1024)
    x[0], x[1], x[2] = 0, 1e-9 * x[1], abs(x[2])
    scheme = getattr(torch, f"per_{'channel' if per_row else 'tensor'}_{'symmetric' if symmetric else 'affine'}")
    observer = (PerChannelMinMaxObserver if per_row else MinMaxObserver)(dtype=TYPES[dtype], qscheme=scheme)
    observer(torch.from_numpy(x))
    scales, zeros = observer.calculate_qparams()
    options = f"--like torch --dtype {dtype} --{'' if symmetric else 'a'}symmetric" + " --axis 0" * per_row
    codes, scale, zero = quantize(options, x)
    assert_same(scale.ravel(), scales)
    assert zero.ravel().tolist() == zeros.tolist()
    for row, got, scale, zero in zip(x, codes, scales.expand(200), zeros.expand(200)):
        assert_same(got, torch.quantize_per_tensor(torch.from_numpy(row), scale, zero, TYPES[dtype]).int_repr())


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("engine", ["fbgemm", "qnnpack"])
def test_requantization(layer, engine):
    """Each accumulator is a sum of products with an input of ones, since fbgemm keeps a bias in floats."""
    options, sums = accumulators(layer)
    sums = sums[np.abs(sums) < 127 * 4096]
    sizes = np.clip(np.abs(sums)[:, None] - 127 * np.arange(4096), 0, 127) * np.sign(sums)[:, None]
    torch.backends.quantized.engine = engine
    x = torch._make_per_tensor_quantized_tensor(torch.ones(1, 4096, dtype=torch.uint8), layer[0], 0)
    w = torch._make_per_tensor_quantized_tensor(torch.from_numpy(sizes.astype("i1")), layer[1], 0)
    y = torch.ops.quantized.linear(x, torch.ops.quantized.linear_prepack(w, None), layer[2], 125)
    assert_same(apply(f"requantize {options} --like {engine}", sums), (y.int_repr()[0].numpy() ^ 128).view("i1"))
