"""Takes memory in worker processes started in each of multiprocessing's ways."""

import multiprocessing
import os

MIB = 1 << 20


def work(size):
    block = bytearray(size)  # works
    os._exit(0 if block else 1)


if __name__ == "__main__":
    for method, size in [("fork", 3), ("spawn", 5), ("forkserver", 7)]:
        worker = multiprocessing.get_context(method).Process(target=work, args=(size * MIB,))
        worker.start()
        worker.join()
        print(method, worker.pid, flush=True)
