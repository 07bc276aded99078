"""Has two workers each hold 30 MB. The argument is a multiprocessing start method, or "dask"."""

import multiprocessing
import os
import sys

BYTES = 30_000_000
held = []


def hold():
    held.append(bytearray(BYTES))
    os.write(1, f"worker {os.getpid()}\n".encode())


def with_multiprocessing(method):
    workers = [multiprocessing.get_context(method).Process(target=hold) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0


def with_dask():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, timeout=300) as client,
    ):
        client.run(hold)


if __name__ == "__main__":
    if sys.argv[1] == "dask":
        with_dask()
    else:
        with_multiprocessing(sys.argv[1])
