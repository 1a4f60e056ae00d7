"""Files as other programs save them, C headers side by side, and file systems that fail late."""

import io
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tool import BINARY

X = np.float32([[1.5, -2.5], [3, 4]])
FAILING_CLOSE = """
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
int close(int fd) {
    struct stat file;
    int lost = !fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_size > 3 && fcntl(fd, F_GETFL) & O_ACCMODE;
    int result = syscall(SYS_close, fd);
    return lost ? (errno = EDQUOT, -1) : result;
}
"""


@pytest.fixture(autouse=True)
def among_samples(own_folder):
    np.save("x.npy", X)


def status(line, **options):
    return subprocess.run(line.replace("quantool", BINARY), shell=True, capture_output=True, **options).returncode


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_an_error_at_close_is_an_error_and_keeps_the_old_file():
    subprocess.run("gcc -shared -fPIC -x c - -o shim.so", input=FAILING_CLOSE, text=True, shell=True, check=True)
    Path("old").write_text("old")
    model = Path(__file__).parents[2] / "fixtures/model"
    jobs = ["floor x.npy -o old", "quantize x.npy -o old", "floor x.npy > new", "info x.npy > new"]
    for job in [*jobs, f"quantize {model} -o folder"]:
        assert status(f"LD_PRELOAD=./shim.so quantool {job}") == 2, job
    assert Path("old").read_text() == "old" and sorted(os.listdir()) == ["new", "old", "shim.so", "x.npy"]


def test_an_archive_from_a_mac_or_an_old_zip_tool():
    nested = np.zeros(1, [("a", [("b", [("c", [("d", "f4")])])])])
    members = {"cafX.npy": npy(X), "t.npy": npy(np.zeros(2, "M8[25s]")), "r.npy": npy(nested)}
    with zipfile.ZipFile("x.npz", "w") as archive:
        for name, content in (members | dict.fromkeys(["__MACOSX/", "__MACOSX/._t.npy", ".DS_Store"], b"\0\5")).items():
            archive.writestr(name, content)
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(b"cafX", "café".encode("cp437")))
    assert status("quantool floor x.npz -o y.npz") == 0
    with np.load("y.npz") as result:
        assert list(result) == ["café", "t", "r"] and result["t"].dtype == "M8[25s]"
        np.testing.assert_array_equal(result["café"], np.floor(X))


@pytest.mark.parametrize("compiler", ["gcc -x c -std=c99", "g++ -x c++"])
def test_two_headers_of_one_name_do_not_compile_together(compiler):
    def compiles(*headers, text=""):
        source = "".join(f'#include "{header}"\n' for header in headers) + text
        return status(f"{compiler} -pedantic-errors -Wall -Werror -fsyntax-only -", input=source.encode()) == 0

    assert status("mkdir a b; quantool quantize x.npy -o a/w.h; quantool quantize x.npy --round floor -o b/w.h") == 0
    assert compiles("a/w.h", "a/w.h") and not compiles("a/w.h", "b/w.h")
    assert status("quantool quantize x.npy --name second -o b/w.h") == 0
    assert compiles("a/w.h", "b/w.h", text="char room[w_count + second_dim1 + w_bits == 14 ? 1 : -1];\n")
    assert status("quantool floor x.npy --name w -o y.npy") == status("quantool floor x.npy --name 1-x -o y.h") == 2
