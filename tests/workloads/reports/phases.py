"""Runs one phase for each line of input. The argument is the MiB that the last one leaks."""

import sys

MIB = 1 << 20


def load():
    return b"x" * (24 * MIB)


def join():
    return b"x" * (48 * MIB)


def leak():
    return b"x" * (int(sys.argv[1]) * MIB)


def finish_phase():
    print("done", flush=True)
    sys.stdin.readline()


table = load()
finish_phase()
scratch = join()
finish_phase()
del scratch
leaked = leak()
finish_phase()
