"""What another library would do with the driver, beside symop."""

import contextlib
import ctypes

import numpy as np

NON_BLOCKING = 1


def call(name, *arguments):
    words = [ctypes.c_uint64(word) if isinstance(word, int) else word for word in arguments]
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*words) == 0, name


def ask(name, *arguments):
    """The handle or address that a call gives through its first parameter."""
    answer = ctypes.c_uint64()
    call(name, ctypes.byref(answer), *arguments)
    return answer.value


@contextlib.contextmanager
def independent_stream():
    stream = ask("cuStreamCreate", NON_BLOCKING)
    try:
        yield stream
    finally:
        call("cuStreamDestroy_v2", stream)


@contextlib.contextmanager
def page_locked(nbytes):
    address = ask("cuMemHostAlloc", nbytes, 0)
    try:
        yield np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))
    finally:
        call("cuMemFreeHost", address)


class Lent:
    """An array of some other library."""

    def __init__(self, address, shape, typestr="<f4", **more):
        interface = {"version": 3, "shape": shape, "typestr": typestr, "data": (address, False)}
        self.__cuda_array_interface__ = interface | more
