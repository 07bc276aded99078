"""Prints the line table of each code object in the standard library, and CPython's reading of it.

One line each: name, first line, table in hex, then the start, end and line of every stretch.
"""

import dis
import importlib.machinery
import pathlib
import sys
import sysconfig
import types
import warnings

LEFT_OUT = {"site-packages", "test", "tests", "idle_test"}


def stretches(code):
    if hasattr(code, "co_lines"):
        return code.co_lines()
    starts = list(dis.findlinestarts(code))
    ends = [start for start, _ in starts[1:]] + [len(code.co_code)]
    return [(start, end, line) for (start, line), end in zip(starts, ends)]


def dump(code):
    table = code.co_linetable if hasattr(code, "co_lines") else code.co_lnotab
    lines = " ".join([f"{a} {b} {line or 0}" for a, b, line in stretches(code) if a < b])
    print(f"{code.co_filename}:{code.co_name}\t{code.co_firstlineno}\t{table.hex()}\t{lines}")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            dump(constant)


warnings.simplefilter("ignore")
sys.stdout.reconfigure(write_through=False)
library = pathlib.Path(sysconfig.get_path("stdlib"))
for path in sorted(library.rglob("*.py")):
    if LEFT_OUT.isdisjoint(path.relative_to(library).parts):
        dump(importlib.machinery.SourceFileLoader("module", str(path)).get_code("module"))
