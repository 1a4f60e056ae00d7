"""On a machine with a GPU and many cores: PyTorch's CUDA kernels (ours are in `cargo bench`), whole processes on
either device, and how the CPU scales with threads. Usage: gpu.py FOLDER, which needs 10 GiB."""

import os
import sys
from collections.abc import Callable

import numpy as np
import torch
from bench import QUANTOOL, median_ms, process
from cases import make

SCRIPT = """
import sys, numpy as np, torch
x = torch.from_numpy(np.load(sys.argv[1], mmap_mode="c")).cuda()
np.save("out.npy", torch.quantize_per_tensor(x, 0.04, 0, torch.qint8).int_repr().cpu().numpy())
"""


def resident_ms(job: Callable[[], object], repeats: int = 20) -> float:
    def run() -> None:
        for _ in range(repeats):
            job()
        torch.cuda.synchronize()

    return median_ms(run, lambda: None, 0.2) / repeats


def search(x: torch.Tensor) -> torch.Tensor:
    full = x.abs().amax(1, True) / 7
    best, least = full, torch.full_like(full, torch.inf)
    for percent in range(100, 60, -1):
        scale = full * (percent / 100)
        loss = (x / scale).round_().clamp_(-7, 7).mul_(scale).sub_(x).square_().sum(1, True)
        best, least = torch.where(loss < least, scale, best), torch.minimum(loss, least)
    return best


def kernels() -> None:
    x, y, out = (torch.randn(1 << 26, device="cuda") for _ in range(3))
    codes, halves = (
        torch.quantize_per_tensor(x, 0.04, 0, torch.qint8),
        [[x.to(t), y.to(t)] for t in (torch.half, torch.bfloat16)],
    )
    print(f"| PyTorch on {torch.cuda.get_device_name()} | ms |\n|---|--:|")
    for name, job in {
        "copy": lambda: out.copy_(x),
        "fmax float16": lambda: torch.fmax(*halves[0]),
        "fmax bfloat16": lambda: torch.fmax(*halves[1]),
        "fmax float32": lambda: torch.fmax(x, y),
        "floor": x.floor,
        "dequantize": codes.dequantize,
        "quantize": lambda: torch.quantize_per_tensor(x, 0.04, 0, torch.qint8),
        "mse search, 40 candidates": lambda: search(x.view(-1, 32)),
    }.items():
        print(f"| {name} | {resident_ms(job, 1 if 'mse' in name else 20):.4f} |", flush=True)


def processes() -> None:
    small = make("f32")
    np.save("4GiB.npy", np.tile(np.load(small), (16, 1)))
    os.sync()
    ways = [f"--threads {n}" for n in (1, 4, 16)] + [f"--device cuda --threads {n}" for n in (2, 16)]
    print(f"\n| ms | {' | '.join(f'`{way}`' for way in ways)} |\n|---|{'--:|' * len(ways)}")
    mse = "quantize --dtype int4 --block 32 --calibrate mse"
    light = ["quantize --scale 0.04", "quantize", "quantize --block 32", "floor"]
    for path, size, jobs in [(small, "256 MiB", [*light, mse]), ("4GiB.npy", "4 GiB", [light[0], mse])]:
        for job in jobs:
            times = [median_ms(process(QUANTOOL, *f"{job} {path} -o out.npy {way}".split())) for way in ways]
            print(f"| `{job}`, {size} | {' | '.join(f'{ms:.0f}' for ms in times)} |", flush=True)
    print(f"\nA PyTorch CUDA script on 4 GiB: {median_ms(process(sys.executable, '-c', SCRIPT, '4GiB.npy')):.0f} ms")


if __name__ == "__main__":
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    kernels()
    processes()
