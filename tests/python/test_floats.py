"""Small floats against ml_dtypes and the node cases of the onnx package, and ONNX's 4-bit and 8-bit constants."""

import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from tool import apply, assert_same, run

NAMES = "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float6_e2m3fn float6_e3m2fn float4_e2m1fn".split()


@pytest.mark.parametrize("name", NAMES)
def test_every_float16(name):
    kind, x = getattr(ml_dtypes, name), np.arange(1 << 16, dtype="u2").view("f2")
    x = x[np.abs(x) <= float(ml_dtypes.finfo(kind).max)]
    assert_same(apply(f"cast --dtype {name}", x), x.astype("f4").astype(kind).view("u1"))
    assert_same(apply(f"cast --dtype float32 --input-dtype {name}", x.astype(kind)), x.astype(kind).astype("f4"))


def small_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    is_small = lambda name: name.endswith(("e4m3fn", "e5m2", "float4e2m1", "int4"))
    return [case for case in cases if "quantizelinear" in case.name and is_small(case.name)]


@pytest.mark.parametrize("case", small_cases(), ids=lambda case: case.name)
def test_node_cases(case):
    array = lambda x: onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
    (node,), inputs, (expected,) = case.model.graph.node, *([array(x) for x in side] for side in case.data_sets[0])
    if node.op_type == "DequantizeLinear":
        constants = [onnx.numpy_helper.from_array(x, name) for name, x in zip(node.input, inputs)]
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [], constants)), "m.onnx")
        run(f"dequantize m.onnx:{node.input[0]} -o y.npy")
    else:
        np.save("scale.npy", inputs[1])
        np.save("zero.npy", inputs[2].astype("f4").reshape(inputs[1].shape))
        options = f"--dtype {expected.dtype} --scale scale.npy --zero-point zero.npy" + " --axis 0" * inputs[1].ndim
        apply(f"quantize --like onnx {options}", inputs[0])
        run("cast y.npy --bare -o y.txt")
        np.save("y.npy", np.loadtxt("y.txt"))
    assert np.array_equal(np.load("y.npy"), expected.astype("f4"))
