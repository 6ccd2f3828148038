"""The C library's models, called through the extension module, which holds the same code."""

import ctypes as c
import json

import numpy as np

from nnacl_py import _core

PARAM_INVALID, NOT_FINITE, NO_MEMORY, BAD_FILE, IO_ERROR = range(3, 8)
DTYPES = (np.float32, np.int32, np.int32, np.uint16, np.int8)


class Array(c.Structure):
    _fields_ = (("data", c.c_void_p), ("ndim", c.c_size_t), ("sizes", c.c_size_t * 8))

    @property
    def shape(self):
        return tuple(self.sizes[: self.ndim])

    def view(self, dtype):
        size = int(np.prod(self.shape)) * np.dtype(dtype).itemsize
        return np.frombuffer((c.c_char * size).from_address(self.data), dtype).reshape(self.shape)


class Tensor(c.Structure):
    _fields_ = (("name", c.c_char_p), ("type", c.c_int), ("array", Array), ("is_writable", c.c_int))


library = c.CDLL(_core.__file__)
library.nnacl_last_error.restype = library.nnacl_metadata.restype = c.c_char_p
library.nnacl_steps.restype = c.c_ulonglong
for _name in ("inputs", "targets", "outputs", "weights", "weight"):
    getattr(library, f"nnacl_{_name}").restype = c.POINTER(Tensor)


class DeviceError(Exception):
    def __init__(self, status):
        super().__init__(library.nnacl_last_error().decode(errors="replace"))
        self.status = status


def check(status):
    if status:
        raise DeviceError(status)


def flat(value):
    """A batch's inputs or targets as C takes them."""
    parts = value.values() if isinstance(value, dict) else value
    parts = [value] if isinstance(value, np.ndarray) else [p for p in parts if p is not None]
    return [np.ascontiguousarray(p, "f4" if p.dtype.kind == "f" else "i4") for p in parts]


def described(arrays):
    return (Array * len(arrays))(*(Array(a.ctypes.data, a.ndim, a.shape) for a in arrays))


def memory_needed(path):
    """For training, in all, and mapped."""
    check(library.nnacl_memory_needed(bytes(path), memory := (c.c_size_t * 3)()))
    return tuple(memory)


class Device:
    """Opens a path, or an array of bytes."""

    def __init__(self, source):
        self.model, self.source = c.c_void_p(), source
        if isinstance(source, np.ndarray):
            data, size = c.c_void_p(source.ctypes.data), c.c_size_t(source.size)
            check(library.nnacl_open_memory(data, size, c.byref(self.model)))
        else:
            check(library.nnacl_open(bytes(source), c.byref(self.model)))

    def __del__(self):
        library.nnacl_close(self.model)

    def _loss(self, function, x, y):
        xs, ys, loss = flat(x), flat(y), c.c_float()
        check(function(self.model, described(xs), described(ys), c.byref(loss)))
        return loss.value

    def step(self, x, y):
        return self._loss(library.nnacl_step, x, y)

    def evaluate(self, x, y):
        return self._loss(library.nnacl_evaluate, x, y)

    def predict(self, x):
        xs, ports = flat(x), self.listed("outputs")
        check(library.nnacl_predict(self.model, described(xs), ys := (Array * len(ports))()))
        return [y.view(DTYPES[port.type]) for y, port in zip(ys, ports)]

    def set_lr(self, lr):
        check(library.nnacl_set_lr(self.model, c.c_float(lr)))

    def save(self, path):
        check(library.nnacl_save(self.model, bytes(path)))
        return path

    def listed(self, what):
        tensors = getattr(library, f"nnacl_{what}")(self.model, c.byref(count := c.c_size_t()))
        return tensors[: count.value]

    def ports(self, what):
        return [(port.name.decode(), port.type, port.array.shape) for port in self.listed(what)]

    def weights(self):
        return {w.name.decode(): w.array.view(DTYPES[w.type]) for w in self.listed("weights")}

    @property
    def steps(self):
        return library.nnacl_steps(self.model)

    @property
    def metadata(self):
        return json.loads(library.nnacl_metadata(self.model))
