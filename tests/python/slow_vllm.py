"""Model folders in whichever vLLM is installed. Each runs in a process of its own: slow_vllm.py FOLDER."""

import importlib.util
import subprocess
import sys

import pytest
from huggingface_hub import snapshot_download
from tool import run

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="vLLM is not installed")
SCHEMES = ["--dtype int4", "--activations int8", "--dtype fp8", "--dtype int4 --dtype-for *.0.*=keep"]


def answer(folder):
    done = subprocess.run([sys.executable, __file__, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.split("ANSWER")[1].splitlines()[0]


def download(name):
    return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_sharded_decoder_answers(scheme):
    import transformers

    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    transformers.AutoModelForCausalLM.from_pretrained(folder).save_pretrained("model", max_shard_size="100MB")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained("model")
    run(f"quantize model -o decoder {scheme}")
    assert "Paris" in answer("decoder")


def test_an_encoder_tells_near_from_far():
    run(f"quantize {download('sentence-transformers/all-MiniLM-L6-v2')} -o encoder --activations int8")
    near, far = map(float, answer("encoder").split())
    assert near > far + 0.3


if __name__ == "__main__":
    import vllm

    folder = sys.argv[1]
    model = vllm.LLM(folder, enforce_eager=True, max_model_len=128, gpu_memory_utilization=0.1)
    if folder == "encoder":
        texts = ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose."]
        first, *others = (it.outputs.embedding for it in model.embed(texts))
        print("ANSWER", *(sum(a * b for a, b in zip(first, other)) for other in others))
    else:
        greedy = vllm.SamplingParams(temperature=0, max_tokens=8)
        print("ANSWER", repr(model.generate("The capital of France is", greedy)[0].outputs[0].text))
