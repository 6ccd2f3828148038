"""Checks that includes in csrc/ go down the floors, as import-linter does for the Python."""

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
    "base+isa+simd",
    "include",
]
PLACES = {
    folder: (depth, group)
    for depth, floor in enumerate(FLOORS)
    for group in floor.split()
    for folder in group.split("+")
}


def faults_of(path: Path) -> list[str]:
    if (own := PLACES.get(path.parts[1])) is None:
        return [f"{path}: its folder has no floor in {__file__}"]
    return [
        f"{path} includes {folder}/, which is not below it"
        for folder in re.findall(r'#\s*include "([^"/]+)/', path.read_text())
        if folder not in PLACES or (PLACES[folder] != own and PLACES[folder][0] <= own[0])
    ]


if __name__ == "__main__":
    faults = [
        fault for path in sorted(Path("csrc").glob("*/**/*.[ch]")) for fault in faults_of(path)
    ]
    sys.exit("\n".join(faults) or None)
