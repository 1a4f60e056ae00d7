"""Model folders in whichever vLLM is installed. Each runs in a process of its own: slow_vllm.py FOLDER."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tool import run

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="vLLM is not installed")
SCHEMES = ["--dtype int4", "--activations int8", "--dtype fp8 --activations fp8", "--dtype int4 --dtype-for *.0.*=keep"]


TEXT = Path("/usr/share/common-licenses/GPL-3").read_text()[1000:2000]


def answer(folder):
    done = subprocess.run([sys.executable, __file__, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.split("ANSWER")[1].splitlines()[0]


def download(name):
    return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_sharded_decoder_has_the_loss_of_its_weights(scheme):
    import transformers

    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    transformers.AutoModelForCausalLM.from_pretrained(folder).save_pretrained("model", max_shard_size="100MB")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained("model")
    run(f"quantize model -o decoder {scheme}")
    run("dequantize decoder -o back")
    tokens = transformers.AutoTokenizer.from_pretrained("back")(TEXT, return_tensors="pt").input_ids
    loss = transformers.AutoModelForCausalLM.from_pretrained("back", dtype="float32")(tokens, labels=tokens).loss.item()
    print(scheme, found := float(answer("decoder")), loss)
    assert found == pytest.approx(loss, rel=0.04)


def test_an_encoder_tells_near_from_far():
    run(f"quantize {download('sentence-transformers/all-MiniLM-L6-v2')} -o encoder --activations int8")
    near, far = map(float, answer("encoder").split())
    assert near > far + 0.3


if __name__ == "__main__":
    import vllm

    folder = sys.argv[1]
    model = vllm.LLM(folder, enforce_eager=True, max_model_len=256, gpu_memory_utilization=0.1)
    if folder == "encoder":
        texts = ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose."]
        first, *others = (it.outputs.embedding for it in model.embed(texts))
        print("ANSWER", *(sum(a * b for a, b in zip(first, other)) for other in others))
    else:
        scores = model.generate(TEXT, vllm.SamplingParams(max_tokens=1, prompt_logprobs=0))[0].prompt_logprobs[1:]
        print("ANSWER", -sum(score.logprob for token in scores for score in token.values()) / len(scores))
