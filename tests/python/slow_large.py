"""Archives over 4 GiB, which need 13 GiB of disk."""

import zipfile

import numpy as np
from safetensors import safe_open
from tool import run


def test_zip64():
    large = np.broadcast_to(np.float32([1.5, -1.5]), (2**29 + 9, 2))
    np.savez("in.npz", large=large, after=np.float32([2.5]))
    run("floor in.npz -o out.npz")
    with zipfile.ZipFile("out.npz") as archive:
        assert archive.testzip() is None and archive.getinfo("large.npy").file_size > 2**32
    assert np.load("out.npz")["after"] == 2
    run("cast out.npz -o out.safetensors")
    with safe_open("out.safetensors", "np") as file:
        assert file.get_slice("large")[2**29 + 8 :].tolist() == [[1, -2]]
