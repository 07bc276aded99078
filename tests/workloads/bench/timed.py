"""The Python half of timed.h."""

import sys
import time


def run_timed(job):
    print("ready", flush=True)
    sys.stdin.readline()
    start = time.perf_counter()
    held = job()
    print("result", time.perf_counter() - start, flush=True)
    sys.stdin.read()
    return held
