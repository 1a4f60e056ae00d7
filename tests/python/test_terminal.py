"""What a person at a terminal of 80 columns sees."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios

from tool import BINARY, ROOT, run

MODEL = ROOT / "fixtures/model"


def at_terminal(*argv):
    """The status, and the lines on the screen."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    process = subprocess.Popen([BINARY, *map(str, argv)], stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    try:
        while piece := os.read(ours, 1 << 16):
            shown += piece
    except OSError:
        # This is how Linux says that the other end is closed.
        os.close(ours)
    return process.wait(), re.sub(r"\x1b\[[0-9;]*m", "", shown.decode()).splitlines()


def test_a_model_is_not_poured_onto_the_screen():
    status, lines = at_terminal("quantize", MODEL, "--dtype", "Q8_0")
    assert status == 2 and len(lines) == 1 and "-o NAME.gguf" in lines[0]
    assert at_terminal("quantize", MODEL, "--dtype", "Q8_0", "--dry-run")[0] == 0


def test_each_key_of_a_gguf_shares_a_line_with_its_value():
    run("quantize --dtype Q8_0 -o m.gguf", MODEL)
    status, lines = at_terminal("info", "m.gguf")
    keys = lines[: lines.index("")]
    assert status == 0 and all(len(line) <= 80 and len(line.split()) > 1 for line in keys)
