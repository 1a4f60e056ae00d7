"""Runs the binary, which QUANTOOL names, in the test's own folder."""

import os
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BINARY = str(Path(os.environ.get("QUANTOOL", ROOT / "target/release/quantool")).resolve())


def run(line, *more):
    done = subprocess.run([BINARY, *line.split(), *map(str, more)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def fails(line):
    """Whether the command is refused. Any other failure is an error."""
    done = subprocess.run([BINARY, *line.split()], capture_output=True)
    assert done.returncode in (0, 2) and b"fault in quantool" not in done.stderr, done.stderr.decode()
    return done.returncode == 2


def apply(line, x):
    np.save("x.npy", x)
    run(line, "x.npy", "-o", "y.npy")
    return np.load("y.npy")


def quantize(options, x):
    """The codes, the scale and the zero point."""
    codes = apply(f"quantize {options}", x)
    with np.load("y.npy.params.npz") as params:
        return codes, params["scale"], params["zero_point"]


def assert_same(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes(), f"{np.count_nonzero(got != want)} of {got.size} differ"


def near_ties(scale, reach=160):
    """Every tie and integer with its two neighbours on each side, in a multiple of 64 values."""
    x = (np.arange(-2 * reach, 2 * reach) / 2 * np.float64(scale)).astype("f4")
    x = x[x != 0]
    return np.resize(np.concatenate([(x.view("i4") + step).view("f4") for step in range(-2, 3)]), 20 * reach)


def weights(*shape, seed=0):
    """Values with only bfloat16's precision, as models have, which land on ties far more often than random ones."""
    x = np.random.default_rng(seed).standard_normal(shape, "f4") + np.float32(0.2)
    return (x.view("u4") & 0xFFFF0000).view("f4")


SCALES = [float(np.float32(scale)) for scale in (0.25, 0.0235, 1 / 255, 3.7, 1.1e-5)]

# The scales of a layer's input, weights and output.
LAYERS = [(0.5, 0.125, 1.0), (0.0235, 0.0041, 0.047), (0.0071, 0.00013, 0.31)]


def accumulators(layer):
    """The options for a layer with the zero point -3, and an odd number of accumulators at its steps."""
    options = "--input-scale {} --weight-scale {} --output-scale {} --zero-point -3".format(*layer)
    run(f"vectors {options} -o vectors.npy")
    steps = np.random.default_rng(0).permutation(np.load("vectors.npy"))
    return options, np.resize(steps, steps.size | 1)
