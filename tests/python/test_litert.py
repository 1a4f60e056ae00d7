"""LiteRT's reference kernel, its XNNPACK delegate, and its weight quantizer."""

import numpy as np
import pytest
from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as calibration
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from litert_models import FLOAT, INT8, make, model
from tool import SCALES, apply, assert_same, near_ties, quantize, weights


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "like, resolver", [("litert", OpResolverType.BUILTIN_REF), ("xnnpack", OpResolverType.BUILTIN)]
)
@pytest.mark.parametrize("zero", [0, -7])
def test_given_parameters(scale, like, resolver, zero):
    x, params = near_ties(scale), make("QuantizationParameters", scale=[scale], zeroPoint=[zero])
    tensors = [
        make("Tensor", shape=[x.size], type=FLOAT),
        make("Tensor", shape=[x.size], type=INT8, quantization=params),
    ]
    content = model(schema.BuiltinOperator.QUANTIZE, tensors)
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    assert_same(apply(f"quantize --like {like} --scale {scale} --zero-point {zero}", x), interpreter.get_tensor(1))


@pytest.mark.parametrize("per_channel", [False, True])
def test_weight_quantizer(per_channel):
    w = weights(64, 1, 1, 4096)
    shapes = [[1, 1, 1, 4096], list(w.shape), [64], [1, 1, 1, 64]]
    tensors = [
        make("Tensor", shape=shape, type=FLOAT, buffer=index % 3, name=str(index)) for index, shape in enumerate(shapes)
    ]
    options = {
        "builtinOptionsType": schema.BuiltinOptions.Conv2DOptions,
        "builtinOptions": make("Conv2DOptions", strideW=1, strideH=1),
    }
    # The wrapper reads these bytes in place, so they must outlive it.
    original = model(schema.BuiltinOperator.CONV_2D, tensors, [w, np.zeros(64, "f4")], **options)
    quantizer = calibration.CalibrationWrapper(original, [], [])
    quantizer.Prepare()
    quantizer.FeedTensor([weights(1, 1, 1, 4096)])
    float32, int8, int32 = (np.dtype(name).num for name in ("f4", "i1", "i4"))
    content = quantizer.QuantizeModel(float32, float32, False, int8, int32, not per_channel, False)
    theirs = schema.ModelT.InitFromPackedBuf(content)
    [tensor] = [tensor for tensor in theirs.subgraphs[0].tensors if tensor.name == b"1"]
    codes, scale, _ = quantize("--like litert" + " --axis 0" * per_channel, w)
    assert_same(scale.ravel(), tensor.quantization.scale)
    assert_same(codes.ravel(), theirs.buffers[tensor.buffer].data.view("i1"))
