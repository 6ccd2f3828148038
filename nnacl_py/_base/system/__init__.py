"""All that differs between operating systems. No other file asks which one it is on.

``posix.py`` and ``linux.py`` say what each name is for, and the others only how they differ.
"""

# ruff: noqa: F403

import sys

if sys.platform == "win32":
    from .windows import *
    from .windows_console import *
elif sys.platform == "darwin":
    from .macos import *
    from .posix import *
else:
    from .linux import *
    from .posix import *
