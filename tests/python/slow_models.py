"""Model folders, run in transformers. A wrong folder loads without complaint, so the outputs are compared."""

import json
import math
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from tool import run

pytestmark = pytest.mark.filterwarnings("ignore")
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 128, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
FAMILIES = {
    **dict.fromkeys("llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3".split(), ("CausalLM", DECODER)),
    **dict.fromkeys(["bert", "roberta", "xlm-roberta"], ("MaskedLM", TEXT)),
    "distilbert": ("MaskedLM", {"dim": 64, "hidden_dim": 128, "n_layers": 2, "n_heads": 4, "vocab_size": 128}),
    "vit": ("ImageClassification", SIZES | {"image_size": 16, "patch_size": 8, "num_labels": 32}),
}
SCHEMES = ["", "--dtype int4", "--dtype int4 --asymmetric", "--activations int8"]


def outputs(loader, folder, inputs):
    with torch.no_grad():
        return loader.from_pretrained(folder).eval()(inputs)[0].float()


def distance(a, b):
    return ((a - b).norm() / a.norm()).item()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_family(family, scheme):
    """The packed folder must act as our own dequantized one does, with its head and without."""
    torch.manual_seed(0)
    head, sizes = FAMILIES[family]
    loader = getattr(transformers, f"AutoModelFor{head}")
    config = transformers.AutoConfig.for_model(family, initializer_range=0.1, **sizes)
    loader.from_config(config).save_pretrained("model", max_shard_size="150KB")
    run(f"quantize model -o packed {scheme}")
    run("dequantize packed -o back")
    targets = json.loads(Path("packed/config.json").read_text())["quantization_config"]["config_groups"]["group_0"]
    assert len(targets["targets"]) >= 8
    inputs = torch.randn(2, 3, 16, 16) if family == "vit" else torch.randint(3, 128, (2, 12))
    for each in (loader, transformers.AutoModel):
        original, packed, back = (outputs(each, folder, inputs) for folder in ("model", "packed", "back"))
        assert distance(back, packed) < (0.06 if "activations" in scheme else 1e-5)
        assert 0 < distance(original, packed) < (0.5 if "int4" in scheme else 0.06)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    "weights", [{"num_bits": 4, "strategy": "group", "group_size": 16}, {"num_bits": 8, "strategy": "channel"}]
)
def test_a_folder_that_compressed_tensors_wrote(weights, symmetric):
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model("llama", **DECODER))
    groups = {"all": {"targets": ["Linear"], "weights": weights | {"symmetric": symmetric}}}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for name, parameter in model.named_parameters():
        if name.endswith("weight_scale"):
            parameter.data.uniform_(0.05, 0.1).div_(2 ** (weights["num_bits"] - 1))
        elif name.endswith("weight_zero_point"):
            parameter.data.random_(*((0, 1) if symmetric else (-3, 4)))
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained("theirs")
    compressor.update_config("theirs")
    run("dequantize theirs -o back")
    inputs = torch.randint(3, 128, (2, 12))
    assert (
        distance(*(outputs(transformers.AutoModelForCausalLM, folder, inputs) for folder in ("theirs", "back"))) < 1e-5
    )


def perplexity(folder):
    """On the first 2,048 tokens of the GPL-3, in windows of 512."""
    text = Path("/usr/share/common-licenses/GPL-3").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    windows, model = tokens[0, :2048].view(4, 512), transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        return math.exp(model(windows, labels=windows).loss)


def test_perplexity_stays_near_the_original():
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    original = perplexity(folder)
    for index, (scheme, most) in enumerate(zip(SCHEMES, [1.0103, 1.317, 1.194, 1.04])):
        run(f"quantize {folder} -o packed{index} {scheme}")
        packed = perplexity(f"packed{index}")
        print(f"perplexity with {scheme!r}: {packed:.2f}, from {original:.2f}")
        assert packed <= original * most
