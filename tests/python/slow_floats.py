"""`--like torchao` and `--like llm-compressor` against those libraries."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tool import run, weights

pytestmark = pytest.mark.filterwarnings("ignore")


def ours(options, x):
    save_file({"w": x}, "x.safetensors")
    run(f"quantize x.safetensors --like torchao {options} -o q.safetensors")
    return {name[2:]: it for name, it in load_file("q.safetensors").items()}


def assert_bits(a, b):
    assert torch.equal(a.flatten().view(torch.uint8), b.flatten().view(torch.uint8))


@pytest.fixture(params=[torch.float32, torch.bfloat16])
def x(request):
    return torch.from_numpy(weights(256, 512) * np.geomspace(1e-3, 9, 256, dtype="f4")[:, None]).to(request.param)


packed = lambda codes: codes[:, ::2] | codes[:, 1::2] << 4


@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
@pytest.mark.parametrize("name, kind", [("mxfp8", torch.float8_e4m3fn), ("mxfp4", torch.float4_e2m1fn_x2)])
def test_torchao_mx(x, rule, name, kind):
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx

    (scale, codes), got = (
        to_mx(x, kind, 32, ScaleCalculationMode[rule.upper()]),
        ours(f"--dtype {name} --mx-scale {rule}", x),
    )
    assert_bits(got["scale"], scale)
    assert_bits(packed(got["codes"]) if name == "mxfp4" else got["codes"], codes)


def test_torchao_nvfp4(x):
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

    whole, got = per_tensor_amax_to_scale(x.abs().max()), ours("--dtype nvfp4", x)
    for name, theirs in zip(("scale", "codes", "tensor_scale"), (*nvfp4_quantize(x, 16, whole), whole)):
        assert_bits(packed(got[name]) if name == "codes" else got[name], theirs)


def test_torchao_fp8(x):
    from torchao.quantization import Float8Tensor

    theirs, got = Float8Tensor.from_hp(x), ours("--dtype fp8 --axis 0", x)
    assert_bits(got["scale"], theirs.scale)
    assert_bits(got["codes"], theirs.qdata)


SCHEMES = {"FP8_DYNAMIC": "fp8", "FP8_BLOCK": "fp8 --block 128x128", "NVFP4A16": "nvfp4", "MXFP4A16": "mxfp4"}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_llm_compressor(scheme):
    """It needs an older compressed-tensors, so COMPRESSOR names a folder that has both."""
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    call = f"model_free_ptq({folder!r}, 'theirs', {scheme!r}, ignore=['model.embed_tokens'], device='cpu')"
    imports = "from time import time; from llmcompressor import model_free_ptq"
    script = f"{imports}; start = time(); {call}; print(time() - start)"
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": os.environ["COMPRESSOR"]}
    )
    run(f"quantize {folder} --like llm-compressor --dtype {SCHEMES[scheme]} -o ours")
    a, b = load_file("ours/model.safetensors"), load_file("theirs/model.safetensors")
    assert {name: (it.dtype, it.shape) for name, it in a.items()} == {
        name: (it.dtype, it.shape) for name, it in b.items()
    }
    for name in a:
        assert_bits(a[name], b[name])
