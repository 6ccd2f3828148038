import os
import subprocess
import sys

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LIBRARY = "build/libnnacl.a"
# All of it, since the extension also exports the C interface.
WHOLE_LIBRARY = (
    [f"-Wl,-force_load,{LIBRARY}"]
    if sys.platform == "darwin"
    else ["-Wl,--whole-archive", LIBRARY, "-Wl,--no-whole-archive"]
)


class BuildWithLibrary(build_ext):
    """The Makefile compiles the C core, for the extension and the C tests alike."""

    def run(self) -> None:
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "BUILD=build", LIBRARY], check=True)
        self.extensions[0].depends.append(LIBRARY)
        super().run()


core = Extension(
    "nnacl_py._core",
    sources=["nnacl_py/_core.pyx"],
    include_dirs=["csrc", "csrc/include", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION")],
    extra_compile_args=["-O2", "-g0"],
    extra_link_args=[*WHOLE_LIBRARY, "-lm", "-pthread"],
)

setup(
    cmdclass={"build_ext": BuildWithLibrary},
    ext_modules=cythonize([core], build_dir="build/cython"),
)
