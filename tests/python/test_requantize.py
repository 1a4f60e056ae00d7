"""`requantize --like` against real kernels. A layer gets the accumulators as its bias, and an input of zeros."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from litert_models import INT8, make, model
from tool import LAYERS, accumulators, apply, assert_same

KERNELS = {
    "litert": (OpResolverType.BUILTIN_REF, "CONV_2D"),
    "litert-fc": (OpResolverType.BUILTIN_REF, "FULLY_CONNECTED"),
    "ruy": (OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, "CONV_2D"),
    "xnnpack": (OpResolverType.BUILTIN, "CONV_2D"),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("like", KERNELS)
def test_litert(layer, like):
    (options, bias), (resolver, operator) = accumulators(layer), KERNELS[like]
    middle = [1, 1] if operator == "CONV_2D" else []

    def tensor(shape, scale, zero=0, kind=INT8, buffer=0):
        params = make("QuantizationParameters", scale=[scale], zeroPoint=[zero])
        return make("Tensor", shape=shape, type=kind, quantization=params, buffer=buffer)

    tensors = [
        tensor([1, *middle, 1], layer[0]),
        tensor([bias.size, *middle, 1], layer[1], buffer=1),
        tensor([bias.size], layer[0] * layer[1], kind=schema.TensorType.INT32, buffer=2),
        tensor([1, *middle, bias.size], layer[2], -3),
    ]
    kind = "Conv2DOptions" if middle else "FullyConnectedOptions"
    settings = make(kind, **dict.fromkeys(["strideW", "strideH"] * bool(middle), 1))
    settings = {"builtinOptionsType": getattr(schema.BuiltinOptions, kind), "builtinOptions": settings}
    content = model(getattr(schema.BuiltinOperator, operator), tensors, [np.ones(bias.size, "i1"), bias], **settings)
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.zeros([1, *middle, 1], "i1"))
    interpreter.invoke()
    assert_same(apply(f"requantize {options} --like {like}", bias), interpreter.get_tensor(3).ravel())


@pytest.mark.parametrize("layer", LAYERS)
def test_onnx_runtime(layer):
    options, bias = accumulators(layer)
    graph = """<ir_version: 10, opset_import: ["" : 21]>
        g (int8[1,1,1,1] x, float sx, int8 z, int8[N,1,1,1] w, float sw, float sy, int8 zy, int32[N] b)
        => (int8[1,N,1,1] y) { y = QLinearConv (x, sx, z, w, sw, z, sy, zy, b) }"""
    inputs = {name: np.array(scale, "f4") for name, scale in zip(["sx", "sw", "sy"], layer)}
    inputs |= {"x": np.zeros((1, 1, 1, 1), "i1"), "w": np.ones((bias.size, 1, 1, 1), "i1"), "b": bias}
    inputs |= {"z": np.array(0, "i1"), "zy": np.array(-3, "i1")}
    (codes,) = onnxruntime.InferenceSession(onnx.parser.parse_model(graph).SerializeToString()).run(None, inputs)
    assert_same(apply(f"requantize {options} --like onnx", bias), codes.ravel())
