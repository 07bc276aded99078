"""The 10-million-row join for polars 0.16, which then prints the kernel's own figures."""

import polars as pl

ROWS = 10_000_000


def frame(column):
    keys = pl.arange(0, ROWS, eager=True)
    return pl.DataFrame({"key": keys, column: keys * 2})


left, right = frame("left"), frame("right")
print("rows", left.join(right, on="key", how="left").height)
with open("/proc/self/status") as status:
    kib = {line.split(":")[0]: line.split()[1] for line in status if line.endswith("kB\n")}
print("peak", (int(kib["VmHWM"]) - int(kib["RssFile"])) * 1024)
