"""A wheel is small and typed, keeps to the stable ABI, and on Linux needs only the C library."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from auditwheel.lddtree import ldd

wheel = Path(sys.argv[1])
with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
    names = archive.namelist()
    (module,) = (name for name in names if name.endswith((".so", ".pyd")))
    needed = ldd(Path(archive.extract(module, folder))).needed if "linux" in wheel.name else ()

print(f"{wheel.name}: {wheel.stat().st_size:,} bytes", *sorted(needed))
assert wheel.stat().st_size < 3_000_000
assert {name.split(".")[0] for name in needed if not name.startswith("ld-")} <= {
    "libc",
    "libm",
    "libpthread",
}
assert {"nnacl_py/py.typed", "nnacl_py/_core.pyi", "nnacl_py/data/digits.npz"} <= set(names)
assert "-cp310-abi3-" in wheel.name
subprocess.run([sys.executable, "-m", "abi3audit", "--strict", wheel], check=True)
