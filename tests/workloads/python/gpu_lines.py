"""Allocates heap, device and pinned memory on three lines, then waits for its input to end."""

import ctypes
import sys

libc = ctypes.CDLL(None)
cuda = ctypes.CDLL("libcuda.so.1")
context, device, pinned = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
malloc, allocate, pin = libc.malloc, cuda.cuMemAlloc_v2, cuda.cuMemHostAlloc

malloc(ctypes.c_size_t(30_000_001))
allocate(ctypes.byref(device), ctypes.c_size_t(512 << 20))
pin(ctypes.byref(pinned), ctypes.c_size_t(20_000_003), 0)

assert device.value and pinned.value
print("ready", flush=True)
sys.stdin.read()
