"""Programs keep working: a line may be added to the record, but never changed or removed."""

import re
import subprocess

from .public_interface import RECORD, interface
from .support import ROOT


def test_nothing_public_has_changed():
    assert sorted(set(RECORD.read_text().splitlines()) - interface()) == []


def test_everything_public_is_on_record():
    assert sorted(interface() - set(RECORD.read_text().splitlines())) == []


def test_the_c_library_defines_its_interface_and_prefixes_the_rest():
    subprocess.run(["make", "lib"], cwd=ROOT, check=True, capture_output=True)
    listing = subprocess.check_output(
        ["nm", "-g", "--defined-only", ROOT / "build/libnnacl.a"], text=True
    )
    symbols, public = (
        set(re.findall(r"^\w+ \w (\w+)$", listing, re.M)),
        set(re.findall(r"^C: .*?(\w+)\(", RECORD.read_text(), re.M)),
    )
    assert len(public) >= 14 and public <= symbols
    assert {name for name in symbols - public if not name.startswith("nnacl_")} == set()
