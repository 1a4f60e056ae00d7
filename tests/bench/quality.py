"""What each scheme costs a real model: quality.py MODEL TEXT [PATTERN]. It needs what `.ci/slow models` installs.

Each folder is run in transformers on the first 2,048 tokens of the text, in windows of 512.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

sys.path.append(str(Path(__file__).parents[1] / "python"))
import llama

QUANTOOL = Path(__file__).resolve().parents[2] / "target/release/quantool"
# Importance comes from another text than the one that is measured.
CALIBRATION_TEXT = "/usr/share/common-licenses/Apache-2.0"
SCHEMES = """--dtype int8
--dtype fp8
--dtype int4 --calibrate minmax
--dtype int4
--dtype int4 --imatrix importance.gguf
--dtype int4 --asymmetric
--dtype int4 --asymmetric --imatrix importance.gguf
--dtype int4 --dtype-for *down_proj=int8
--dtype nvfp4 --like llm-compressor
--dtype nvfp4
--dtype nvfp4 --imatrix importance.gguf
--dtype mxfp4 --like llm-compressor
--dtype mxfp4""".splitlines()


def log_probabilities(folder: str | Path, windows: torch.Tensor) -> torch.Tensor:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(windows).logits[:, :-1].log_softmax(-1)


def main(name: str, text: str, pattern: str = "") -> None:
    source = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    tokens = transformers.AutoTokenizer.from_pretrained(source)(Path(text).read_text(), return_tensors="pt").input_ids
    windows = tokens[0, :2048].view(4, 512)
    original = log_probabilities(source, windows)

    def row(label: str, folder: str | Path, found: torch.Tensor) -> None:
        size = sum(path.stat().st_size for path in Path(folder).glob("*.safetensors")) / 2**20
        perplexity = (-found.gather(-1, windows[:, 1:, None]).mean()).exp()
        divergence = (original.exp() * (original - found)).sum(-1).mean()
        print(f"| {label} | {size:.0f} | {perplexity:.2f} | {divergence:.4f} |", flush=True)

    print("| options | MiB | perplexity | KL divergence |\n|---|--:|--:|--:|")
    row("the original", source, original)
    with tempfile.TemporaryDirectory() as work:
        quantool = lambda *words: subprocess.run([QUANTOOL, *words], cwd=work, check=True)
        quantool("quantize", source, "--dtype", "Q8_0", "-o", "model.gguf")
        llama.program("imatrix", "-m", f"{work}/model.gguf", "-f", CALIBRATION_TEXT, "-o", f"{work}/importance.gguf")
        for scheme in (scheme for scheme in SCHEMES if re.search(pattern, scheme)):
            # Every scheme then runs in float32, so only the weights differ.
            quantool("quantize", source, *scheme.split(), "-o", "packed")
            quantool("dequantize", "packed", "--dtype", "float32", "-o", "plain")
            row(f"`{scheme}`", f"{work}/packed", log_probabilities(f"{work}/plain", windows))
            for folder in ("packed", "plain"):
                shutil.rmtree(f"{work}/{folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
