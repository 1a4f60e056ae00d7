"""llama.cpp's programs and library, from the folder that LLAMA names, and small files for them."""

import ctypes
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np

HOME = Path(os.environ["LLAMA"])
BLOCK_TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS".split()
PRESETS = "Q2_K Q3_K_S Q3_K_M Q3_K_L IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S Q5_K_M Q6_K Q8_0".split()


def program(name, *arguments):
    argv = [HOME / f"bin/llama-{name}", *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-500:]
    return done.stdout.decode(errors="replace")


def blocks(x, name, importance=None):
    kind = gguf.GGMLQuantizationType[name]
    out = np.empty(gguf.quant_shape_to_byte_shape(x.shape, kind), "u1")
    address = lambda array: ctypes.c_void_p(None if array is None else array.ctypes.data)
    sizes = map(ctypes.c_int64, (0, *x.shape))
    library = ctypes.CDLL(str(HOME / "lib/libggml-base.so"))
    library.ggml_quantize_chunk(int(kind), address(x), address(out), *sizes, address(importance))
    return out


def save(path, architecture, keys, tensors, alignment=None):
    """A key's type follows from its Python type, with unsigned integers."""
    writer = gguf.GGUFWriter(path, architecture)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in keys.items():
        {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)](key, value)
    for name, x in tensors.items():
        writer.add_tensor(name, x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def contents(path):
    """The keys with their types and values, and the tensors with their types, shapes and bytes."""
    reader = gguf.GGUFReader(path)
    keys = {key: (it.types, it.contents()) for key, it in reader.fields.items() if not key.startswith("GGUF.")}
    return keys, {it.name: (it.tensor_type.name, list(it.shape), it.data.tobytes()) for it in reader.tensors}
