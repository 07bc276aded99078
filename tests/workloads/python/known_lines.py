"""Takes known amounts on known lines, from every kind of code, and exits holding them."""

import asyncio
import ctypes
import mmap
import os
import sys
import threading

MIB = 1 << 20
held = [bytearray(2 * MIB)]  # module


class Cache:
    def __init__(self, size):
        held.append(bytearray(size))  # constructor

    def grow(self):
        held.append(
            bytearray(3 * MIB),  # continued
        )


def produce():
    for _ in range(2):
        yield bytearray(2 * MIB)  # generator


async def handle():
    await asyncio.sleep(0)
    held.append(bytearray(5 * MIB))  # coroutine


def on_thread():
    held.append(bytearray(6 * MIB))  # thread


def descend(depth):
    return descend(depth - 1) if depth else bytearray(7 * MIB)  # recursion


def größe_計算():
    held.append(bytearray(8 * MIB))  # unicode


def callback():
    held.append(bytearray(9 * MIB))  # callback


def main():
    # Often enough for the interpreter to specialise the call.
    for size in [0] * 100 + [11 * MIB]:
        cache = Cache(size)  # constructs
    cache.grow()  # grows
    held.extend(produce())  # consumes
    asyncio.run(handle())
    thread = threading.Thread(target=on_thread)
    thread.start()
    thread.join()
    held.append(descend(600))  # descends
    größe_計算()
    ctypes.CDLL(sys.argv[1]).call_back(ctypes.CFUNCTYPE(None)(callback))  # calls C
    held.append(mmap.mmap(-1, 12 * MIB, flags=mmap.MAP_PRIVATE))  # mapping
    held.append(bytearray(64 * MIB))  # touched
    held.append([str(number) for number in range(500_000)])  # small objects


main()  # starts
os._exit(0)
