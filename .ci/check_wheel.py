"""The wheel is small, typed, and needs only the C library."""

import os
import sys
import zipfile
from pathlib import Path

from auditwheel.lddtree import ldd

wheel = Path(sys.argv[1])
with zipfile.ZipFile(wheel) as archive:
    names = archive.namelist()
    (module,) = (name for name in names if name.endswith(".so"))
    needed = set(ldd(Path(archive.extract(module, wheel.parent))).needed)

print(f"{wheel.name}: {os.path.getsize(wheel):,} bytes, needs {sorted(needed)}")
assert os.path.getsize(wheel) < 2_000_000
assert {name.split(".")[0] for name in needed if not name.startswith("ld-")} <= {
    "libc",
    "libm",
    "libpthread",
}
assert {"nnacl_py/py.typed", "nnacl_py/_core.pyi", "nnacl_py/data/digits.npz"} <= set(names)
