"""The programs that read our files: gcc, Icarus Verilog, NumPy, safetensors and a terminal."""

import io
import os
import pty
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from tool import BINARY, ROOT, assert_same, quantize, run, weights


def compiled(language, body):
    """What a program prints that includes the header twice and has this body."""
    Path("main.c").write_text(f'#include "w.h"\n#include "w.h"\n#include <stdio.h>\nint main(void) {{ {body} }}\n')
    standard = "-std=c99" if language == "c" else "-std=c++11"
    subprocess.run(["gcc", "-x", language, standard, *"-Wall -Wextra -Werror -pedantic main.c".split()], check=True)
    return subprocess.run(["./a.out"], capture_output=True, check=True).stdout


def dump(*names):
    return "".join(f"fwrite(&{name}, sizeof {name}, 1, stdout);" for name in names)


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize(
    "options", ["", "--dtype uint4 --axis 0", "--dtype int12 --block 8 --precision double", "--dtype int32"]
)
def test_a_program_gets_the_codes_and_parameters(language, options):
    arrays = quantize(options, np.asfortranarray(weights(5, 37)))
    run(f"quantize {options} x.npy -o w.h")
    expected = b"".join(x.tobytes() for x in [*arrays, np.array([5, 37], np.uintp)])
    assert compiled(language, dump("w_codes", "w_scale", "w_zero_point", "w_shape")) == expected


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_header_holds_any_value_under_any_name(language):
    floats = [0.1, -0.0, 1e-45, 1e22, np.inf, -np.inf, np.nan]
    arrays = {name: np.array(floats, name) for name in ("f4", "f8")} | {"f2": np.float16([0.1]), "b": np.array([True])}
    arrays |= {
        name: np.array([np.iinfo(name).min, np.iinfo(name).max], name) for name in ("i1", "i4", "u4", "i8", "u8")
    }
    np.savez("x.npz", **arrays, **{"*/ #error\n": np.float32(2), "empty": np.zeros((0, 2))})
    run("cast x.npz -o w.h")
    expected = b"".join(x.tobytes() for x in [*arrays.values(), np.float32(2)])
    assert compiled(language, dump(*(f"w_{name}_data" for name in [*arrays, "error"]))) == expected


@pytest.mark.parametrize("bits", [4, 8, 12, 17, 32])
def test_verilog_reads_and_writes_our_hex(bits):
    codes, _, _ = quantize(f"--dtype int{bits}", weights(100))
    run(f"quantize --dtype int{bits} x.npy -o in.hex")
    Path("copy.v").write_text(f"""module copy; reg signed [{bits - 1}:0] memory[0:99]; integer i; initial begin
        $readmemh("in.hex", memory); for (i = 0; i < 100; i = i + 1) $display("%0d", memory[i]);
        $writememh("out.hex", memory); end endmodule""")
    printed = subprocess.run("iverilog copy.v && vvp a.out", shell=True, check=True, capture_output=True, text=True)
    assert printed.stdout.split() == list(map(str, codes))
    run(f"compare y.npy out.hex --input-dtype int{bits}")


def test_numpy_reads_text_and_writes_the_same_npy():
    for shape in [(), (0,), (3,), (1,) * 30, (10**9, 0), (12345, 2), (2, 3, 4)]:
        for x in (np.zeros(shape, "f4"), np.zeros(shape, "i1").T):
            np.save("x.npy", x)
            assert run("floor x.npy") == Path("x.npy").read_bytes()
    for dtype in ("f2", "f4", "f8", "i8"):
        x = (np.random.default_rng(0).standard_normal((50, 9)) * 999).astype(dtype)
        np.save("x.npy", x)
        assert_same(np.loadtxt(io.BytesIO(run("cast x.npy --format text")), dtype), x)


def test_archives_go_both_ways_through_pipes():
    tensors = {"é/w": weights(9, 40), "b": weights(3), "i": np.arange(3, dtype="u1")}
    read, write = os.pipe()
    with open(write, "wb") as pipe:
        np.savez_compressed(pipe, **tensors)
    piped = subprocess.run([BINARY, "quantize", "--axis", "0"], stdin=read, capture_output=True, check=True).stdout
    Path("q.npz").write_bytes(piped)
    run("cast q.npz -o q.safetensors")
    assert zipfile.ZipFile("q.npz").testzip() is None
    parts = dict(zip(["é/w.codes", "é/w.scale", "é/w.zero_point"], quantize("--axis 0", tensors.pop("é/w"))))
    for got in (dict(np.load("q.npz")), load_file("q.safetensors")):
        assert set(got) == {*parts, *tensors}
        for name, x in (parts | tensors).items():
            assert_same(got[name], x)


def test_parameters_that_a_user_saved():
    np.savez("p.npz", scale=np.float32([0.5, 2]), zero_point=np.uint8([100, 200]))
    assert_same(quantize("--params p.npz --axis 0", np.float32([3, -8]))[0], np.uint8([106, 196]))


def on_terminal(line, **environment):
    shutil.copy(ROOT / "fixtures/ties.npy", ".")
    ours, theirs = pty.openpty()
    done = subprocess.run(
        [BINARY, *line.split()], stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"} | environment
    )
    os.write(theirs, b"\n")
    return done.returncode, os.read(ours, 1 << 16).decode()


def test_a_terminal_gets_text():
    status, text = on_terminal("quantize ties.npy --scale 1")
    assert status == 0 and "[-2 -2 -1  0  1  2  2]" in text and "scale" in text and "\x1b[" in text and " in " in text
    status, text = on_terminal("quantize ties.npy --quiet", NO_COLOR="1")
    assert status == 0 and "\x1b[" not in text and " in " not in text
    status, text = on_terminal("floor")
    assert status == 2 and "Usage" in text
    assert on_terminal("floor ties.npy --format raw")[0] == 2
