"""Finds the GPU through its driver, since importing torch to ask takes seconds."""

import ctypes
from typing import NamedTuple

CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38


class Gpu(NamedTuple):
    name: str
    l2_bytes: int


def find_gpu() -> Gpu | None:
    """The first card that CUDA_VISIBLE_DEVICES leaves, which is the one that workers use."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, l2, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(l2), CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device)
    return Gpu(name.value.decode(), l2.value)
