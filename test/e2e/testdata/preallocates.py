"""Has the library in its argument take a pool from a GPU, beside a block of its own, and steps."""

import ctypes
import sys
import time

import harness

POOL, OWN = 768 << 20, 6 << 20

driver = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
plugin = ctypes.CDLL(sys.argv[1])
# XLA's first call comes long after the driver is loaded, and so after its probes are on.
time.sleep(1)
assert plugin.preallocate(ctypes.c_size_t(POOL)) == 0
assert driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(OWN)) == 0
for _ in harness.steps(30):
    time.sleep(0.03)
harness.finish(30, reserved=POOL, driver=POOL + OWN)
