"""The C library's symbols cannot clash with those of a program that links it."""

import re
import subprocess

from .support import ROOT, needs_posix


@needs_posix
def test_the_c_library_defines_its_interface_and_prefixes_the_rest():
    subprocess.run(["make", "lib"], cwd=ROOT, check=True, capture_output=True)
    listing = subprocess.check_output(
        ["nm", "-g", "--defined-only", ROOT / "build/libnnacl.a"], text=True
    )
    symbols = set(re.findall(r"^\w+ \w (\w+)$", listing, re.M))
    header = (ROOT / "csrc/include/nnacl.h").read_text()
    public = set(re.findall(r"^\w[\w *]*?(\w+)\(", header, re.M))
    assert len(public) >= 14 and public <= symbols
    assert {name for name in symbols - public if not name.startswith("nnacl_")} == set()
