"""Prints its own frames, innermost first, and waits in the innermost."""

import ctypes
import os
import sys
import threading


def labels():
    frame, found = sys._getframe(1), []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        found.append(f"{name} ({code.co_filename}:{frame.f_lineno})")
        frame = frame.f_back
    return f"frames {';'.join(found)}\n".encode()


class Größe:
    def 計算(self, _):
        return os.write(1, labels()), os.read(0, 1)


def produce():
    yield sorted([1], key=Größe().計算)


def descend(depth):
    return descend(depth - 1) if depth else list(produce())


threading.Thread(target=threading.Event().wait, daemon=True).start()
print("runtime", ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime")))
print("thread", threading.get_ident(), flush=True)
exec(compile("\n\ndescend(3)", "<cell 🐍>", "exec"))
