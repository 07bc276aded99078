"""Runs cells of one shape as a notebook does, so that each gets the addresses of the one before."""

import os

MIB = 1 << 20
held, addresses = [], set()
for number in range(10, 30):
    scope = {"held": held, "size": number * MIB // 8}
    # They differ in their file, in their function's name, or only in a line.
    for file, name, line in [
        (f"<cell-{number}>", "load", 2),
        ("<named>", f"load_{number}", 2),
        ("<moved>", "load", number),
    ]:
        source = f"def {name}():" + "\n" * (line - 1) + "    held.append(bytearray(size))"
        exec(compile(source, file, "exec"), scope)
        addresses.add(id(scope[name].__code__))
        scope.pop(name)()
print("addresses", len(addresses), flush=True)
os._exit(0)
