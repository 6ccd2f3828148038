import re
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))  # pip leaves the checkout off the path

from tools.c_build import CBuild, stamp

HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")
# One module serves CPython 3.10 and all later ones, but for the free-threaded.
STABLE_ABI = HAS_GIL and sys.implementation.name == "cpython"
MODULE_FLAGS = [
    *("-g0", "-fwrapv", "-DNDEBUG"),
    *("-Wno-unused-function", "-Wno-unused-parameter"),  # in the code that Cython writes
    *(f"-DNPY_{name}=NPY_1_22_API_VERSION" for name in ("NO_DEPRECATED_API", "TARGET_VERSION")),
    *(["-DPy_LIMITED_API=0x030A0000"] if STABLE_ABI else []),
    *([] if HAS_GIL else ["-DPy_GIL_DISABLED=1"]),  # Windows's headers do not say
]


class BuildWithLibrary(build_ext):
    """Builds the extension with the C library's compiler, which on Windows is not Python's own."""

    def finalize_options(self) -> None:
        self.c = CBuild(self.get_finalized_command("build").build_base)
        super().finalize_options()

    def run(self) -> None:
        super().run()
        if STABLE_ABI:  # Python would prefer what an earlier build has made for its version alone
            earlier = f"nnacl_py/_core{sysconfig.get_config_var('EXT_SUFFIX')}"
            for folder in (self.build_lib, ".") if self.inplace else (self.build_lib,):
                Path(folder, earlier).unlink(missing_ok=True)

    def get_ext_filename(self, fullname: str) -> str:
        if not STABLE_ABI:
            return super().get_ext_filename(fullname)
        return str(Path(*fullname.split("."))) + (".pyd" if self.c.is_for_windows else ".abi3.so")

    def link_flags(self) -> list[str]:
        if self.c.is_for_macos:
            return ["-undefined", "dynamic_lookup"]
        if not self.c.is_for_windows:
            # Or the extension would call the functions of a libnnacl that the process also has.
            return ["-Wl,-Bsymbolic"]
        # The extension also exports the C interface, and Windows exports only what is listed.
        header = Path("csrc/include/nnacl.h").read_text(encoding="utf-8")
        names = re.findall(r"^\w[\w *]*?(\w+)\(", header, re.MULTILINE)
        exports = stamp(self.c.folder / "extension/exports.def", ["EXPORTS", *names])
        python = "python3" if STABLE_ABI else f"python{sysconfig.get_config_var('VERSION')}t"
        return [str(exports), *(f"-L{folder}" for folder in self.library_dirs), f"-l{python}"]

    def build_extension(self, extension: Extension) -> None:
        flags = MODULE_FLAGS.copy()
        if self.c.is_for_windows and "64-" in self.c.machine:
            flags.append("-DMS_WIN64")  # older headers define it only for Visual Studio
        for folder in (*self.include_dirs, numpy.get_include()):
            flags += ["-isystem", folder]
        own_flags = stamp(self.c.folder / "extension/command", flags)
        core = self.c.compiling(
            Path(*extension.sources), Path("extension/core.o"), flags, own_flags
        )
        target = Path(self.get_ext_fullpath(extension.name))
        module = self.c.link(f"extension/{target.name}", [core], ["-shared", *self.link_flags()])
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(str(module), str(target))


core = Extension("nnacl_py._core", ["nnacl_py/_core.pyx"])
setup(
    cmdclass={"build_ext": BuildWithLibrary},
    ext_modules=cythonize([core], build_dir="build/cython"),
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if STABLE_ABI else {},
)
