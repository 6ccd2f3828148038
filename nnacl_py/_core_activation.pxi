# The public activations' way to their kernels, without a program.

cdef extern from "activation/activation.h" nogil:
    enum:
        ACTIVATION_CLAMP
    ctypedef struct Activation:
        int kind
        float alpha, beta
    void nnacl_activate_now(
        Activation f, const float *dy, const float *x, float *result, size_t length)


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
    if length <= 4096:  # over before another thread could use the GIL
        nnacl_activate_now(f, dy_data, x_data, result, length)
    else:
        with nogil:
            nnacl_activate_now(f, dy_data, x_data, result, length)
    return out


def fast_activation(general):
    """A decorator: plain arguments go straight to the kernel, with no Python frame."""
    def forward(int kind, alpha, x, out, /):
        result = activate(kind, alpha, False, None, x, out)
        return general(kind, alpha, x, out) if result is None else result
    return forward


def fast_gradient(general):
    """The same, for an activation's gradient."""
    def gradient(int kind, alpha, dy, x, out, /):
        result = activate(kind, alpha, True, dy, x, out)
        return general(kind, alpha, dy, x, out) if result is None else result
    return gradient
