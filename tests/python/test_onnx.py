"""ONNX Runtime, and the node cases that come with the onnx package."""

import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases
from tool import SCALES, apply, assert_same, near_ties, quantize, run, weights


def infer(graph, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("dtype, zero", [("int8", 0), ("int8", -7), ("uint8", 131), ("int16", 5), ("uint16", 40000)])
def test_given_parameters(scale, dtype, zero):
    x = near_ties(scale, 160 if "8" in dtype else 48000)
    graph = f"""g (float[N] x, float s, {dtype} z) => ({dtype}[N] q, float[N] y)
        {{ q = QuantizeLinear (x, s, z) y = DequantizeLinear (q, s, z) }}"""
    codes, values = infer(graph, x=x, s=np.array(scale, "f4"), z=np.array(zero, dtype))
    assert_same(apply(f"quantize --like onnx --dtype {dtype} --scale {scale} --zero-point {zero}", x), codes)
    run("dequantize y.npy -o back.npy")
    assert_same(np.load("back.npy"), values)


@pytest.mark.parametrize("axis, block", [(0, 0), (1, 0), (0, 4), (1, 32)])
def test_groups_have_the_shapes_of_onnx(axis, block):
    x = weights(30, 200)
    codes, scale, zero = quantize(f"--like onnx --asymmetric --axis {axis}" + f" --block {block}" * bool(block), x)
    shape = "[A,B]" if block else "[A]"
    graph = f"""g (float[M,N] x, float{shape} s, int8{shape} z) => (int8[M,N] q)
        {{ q = QuantizeLinear <axis = {axis}, block_size = {block}> (x, s, z) }}"""
    assert_same(codes, infer(graph, x=x, s=scale, z=zero)[0])


@pytest.mark.parametrize("seed", range(20))
def test_dynamic_quantize_linear(seed):
    x = [weights(4096, seed=seed), -np.abs(weights(640, seed=seed)), near_ties(0.01 * (seed + 1))][seed % 3]
    graph = "g (float[N] x) => (uint8[N] q, float s, uint8 z) { q, s, z = DynamicQuantizeLinear (x) }"
    for got, want in zip(quantize("--like onnx --dtype uint8", x), infer(graph, x=x)):
        assert_same(got, want)


COMMANDS = {"Floor": "floor", "Ceil": "ceil", "Round": "round", "Max": "fmax", "Min": "fmin"}
OPERATORS = {*COMMANDS, "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def is_ours(case):
    """One of our operators, with no 8-bit or 4-bit floats."""
    nodes, (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    if len(nodes) != 1 or nodes[0].op_type not in OPERATORS:
        return False
    return not any(as_array(x).dtype.name.startswith(("float8", "float4", "float6")) for x in [*inputs, *outputs])


def storage(x):
    """Codes of under eight bits, one to a byte."""
    return x.astype(x.dtype.name[0] + "1") if x.dtype.name[-2:] in ("t4", "t2") else x


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [case for case in collect_testcases(None) if is_ours(case)]


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == OPERATORS


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    node = case.model.graph.node[0]
    inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
    if node.op_type == "DynamicQuantizeLinear":
        results = quantize("--like onnx --dtype uint8", inputs[0])
    elif node.op_type in ("Max", "Min"):
        results = inputs[:1]
        for other in inputs[1:] or inputs:
            np.save("other.npy", other)
            results = [apply(f"{COMMANDS[node.op_type]} other.npy", results[0])]
    elif node.op_type in COMMANDS:
        results = [apply(COMMANDS[node.op_type], inputs[0])]
    else:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        line = f"{node.op_type.lower().removesuffix('linear')} --dtype {outputs[0].dtype.name}"
        for option, value in zip(("scale", "zero-point"), inputs[1:]):
            np.save(f"{option}.npy", storage(value))
            line += f" --{option} {option}.npy"
        line += f" --axis {attributes.get('axis', 1)}" * (inputs[1].size > 1)
        line += f" --block {attributes.get('block_size')}" * ("block_size" in attributes)
        results = [apply(line, storage(inputs[0]))]
    for got, want in zip(results, outputs):
        assert_same(got, storage(want))
