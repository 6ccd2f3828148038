"""Checks that includes in csrc/ go down the floors, as import-linter does for the Python.

Also checks that only csrc/system/ knows which system it is on.
"""

import re
import sys
from pathlib import Path

# From the top. A folder includes only itself and lower floors; those joined by + count as one.
FLOORS = [
    "runtime public",
    "conv",
    "depthwise winograd",
    "sweep",
    "attention loss recurrent reduce rows",
    "matmul arithmetic",
    "activation+norm",
    "copy index optimizer pooling random resize",
    "net",
    "base+isa+simd+system",
    "include",
]
PLACES = {
    folder: (depth, group)
    for depth, floor in enumerate(FLOORS)
    for group in floor.split()
    for folder in group.split("+")
}

# The headers that every system's compiler has, and the CPUs' own.
HEADERS = r"std\w+|ctype|float|limits|math|strings?|arm_neon|cpuid|immintrin"
OF_A_SYSTEM = re.compile(
    rf"#\s*include <(?!(?:{HEADERS})\.h>).*>"
    r"|\b_+(?:WIN\d\d|MSC_VER|MINGW|CYGWIN|APPLE|MACH|linux|unix|ANDROID|GLIBC|\w+BSD|GNU_SOURCE)\w*"
)


def systems_in(path: Path) -> list[str]:
    found = [] if path.parts[1] == "system" else OF_A_SYSTEM.findall(path.read_text())
    return [f"{path} has {words}, which belongs in csrc/system/" for words in found]


def faults_of(path: Path) -> list[str]:
    if (own := PLACES.get(path.parts[1])) is None:
        return [f"{path}: its folder has no floor in {__file__}"]
    return [
        f"{path} includes {folder}/, which is not below it"
        for folder in re.findall(r'#\s*include "([^"/]+)/', path.read_text())
        if folder not in PLACES or (PLACES[folder] != own and PLACES[folder][0] <= own[0])
    ]


if __name__ == "__main__":
    paths = sorted(Path("csrc").glob("*/**/*.[ch]"))
    faults = [fault for path in paths for fault in faults_of(path) + systems_in(path)]
    sys.exit("\n".join(faults) or None)
