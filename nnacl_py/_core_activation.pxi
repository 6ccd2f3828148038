# The public activations' way to their kernels, without a program.

from cpython.object cimport PyObject

cdef extern from "Python.h":
    enum:
        METH_FASTCALL
    ctypedef struct PyMethodDef:
        const char *ml_name
        void *ml_meth
        int ml_flags
    object PyCFunction_New(PyMethodDef *definition, object first_argument)

cdef extern from "activation/activation.h" nogil:
    enum:
        ACTIVATION_CLAMP
    ctypedef struct Activation:
        int kind
        float alpha, beta
    void nnacl_activate_now(
        Activation f, const float *dy, const float *x, float *result, size_t length)

cdef enum:
    BRIEF = 4096  # a pass over so many elements is over before another thread could use the GIL


cdef float *plain_data(array, cnp.ndarray like):
    """The data of an array that a kernel can use as it is and that has the shape of ``like``."""
    if not cnp.PyArray_CheckExact(array):
        return NULL
    cdef cnp.ndarray a = <cnp.ndarray>array
    if (cnp.PyArray_TYPE(a) != cnp.NPY_FLOAT32 or not cnp.PyArray_ISCARRAY_RO(a)
            or not cnp.PyArray_SAMESHAPE(a, like)):
        return NULL
    return <float *>cnp.PyArray_DATA(a)


cdef bint staggered(const float *a, const float *b, size_t length):
    return a != NULL and a != b and a < b + length and b < a + length


cdef object activate(int kind, alpha, bint gradient, dy, x, out):
    """An activation or its gradient, or None if the arguments need checking or converting first.

    This looks at the arrays directly: acquiring three memoryviews costs several times as much as
    the kernel does on a thousand elements.
    """
    if type(alpha) is not float and type(alpha) is not int or not cnp.PyArray_CheckExact(x):
        return None
    if kind != ACTIVATION_CLAMP and not -1e38 < alpha < 1e38:
        return None
    cdef cnp.ndarray like = <cnp.ndarray>x
    cdef const float *x_data = plain_data(x, like)
    cdef const float *dy_data = plain_data(dy, like) if gradient else NULL
    if x_data == NULL or (gradient and dy_data == NULL):
        return None
    if out is None:
        out = cnp.PyArray_EMPTY(cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), cnp.NPY_FLOAT32, 0)
    cdef float *result = plain_data(out, like)
    cdef size_t length = cnp.PyArray_SIZE(like)
    if (result == NULL or not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>out)
            or staggered(x_data, result, length) or staggered(dy_data, result, length)):
        return None
    cdef Activation f = Activation(kind, alpha, 0)
    if length <= BRIEF:
        nnacl_activate_now(f, dy_data, x_data, result, length)
    else:
        with nogil:
            nnacl_activate_now(f, dy_data, x_data, result, length)
    return out


cdef object call_activation(general, PyObject **given, Py_ssize_t count):
    """Takes (kind, alpha, x, out), or for a gradient (kind, alpha, dy, x, out)."""
    if not 4 <= count <= 5:
        raise TypeError(f"an activation takes 4 or 5 arguments, not {count}")
    result = activate(<object>given[0], <object>given[1], count == 5, <object>given[2],
                      <object>given[count - 2], <object>given[count - 1])
    return general(*[<object>given[i] for i in range(count)]) if result is None else result


# On the stable ABI, a `def` gets its arguments in a new tuple, which adds a fifth to a small call.
cdef PyMethodDef ACTIVATION = PyMethodDef("activation", <void *>call_activation, METH_FASTCALL)


def fast_activation(general):
    """A decorator: plain arguments go straight to the kernel, with no Python frame."""
    return PyCFunction_New(&ACTIVATION, general)
