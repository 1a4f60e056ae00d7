"""Small .tflite models."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

FLOAT, INT8 = schema.TensorType.FLOAT32, schema.TensorType.INT8


def make(kind, **fields):
    made = getattr(schema, kind + "T")()
    vars(made).update(fields)
    return made


def model(operator, tensors, buffers=(), **options):
    """One operator, from the first tensor and any constants to the last tensor."""
    last = len(tensors) - 1
    node = make("Operator", inputs=list(range(last)), outputs=[last], **options)
    graph = make("SubGraph", tensors=tensors, inputs=[0], outputs=[last], operators=[node])
    code = make("OperatorCode", builtinCode=operator, deprecatedBuiltinCode=operator, version=1)
    buffers = [make("Buffer"), *(make("Buffer", data=x.ravel().view("u1")) for x in buffers)]
    builder = flatbuffers.Builder()
    whole = make("Model", version=3, operatorCodes=[code], subgraphs=[graph], buffers=buffers)
    builder.Finish(whole.Pack(builder), b"TFL3")
    return bytes(builder.Output())
