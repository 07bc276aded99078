"""Left-joins two frames of 10 million rows and two 64-bit integer columns each."""

import polars as pl

ROWS = 10_000_000


def frame(column):
    keys = pl.int_range(ROWS, eager=True)
    return pl.DataFrame({"key": keys, column: keys * 2})


left, right = frame("left"), frame("right")
print(left.join(right, on="key", how="left").height)
