from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "nnacl_py._core",
    sources=["nnacl_py/_core.pyx", *sorted(glob("csrc/**/*.c", recursive=True))],
    depends=sorted(glob("csrc/**/*.h", recursive=True)),
    include_dirs=["csrc", "csrc/include", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION")],
    extra_compile_args=[
        "-std=gnu11",
        "-ffp-contract=off",  # only explicit FMAs, so a loop's body and tail give the same bits
        "-fno-math-errno",  # square roots become one instruction
        "-O2",
        "-g0",
        "-pthread",
    ],
    extra_link_args=["-pthread"],
    libraries=["m"],
)

setup(ext_modules=cythonize([core], build_dir="build/cython"))
