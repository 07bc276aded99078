"""Builds two frames of 10 million rows and two integer columns each, and left-joins them."""

import polars as pl
from timed import run_timed

ROWS = 10_000_000


def column():
    return pl.arange(0, ROWS, eager=True)


def job():
    left = pl.DataFrame({"key": column(), "a": column()})
    right = pl.DataFrame({"key": column(), "b": column()})
    return left, right, left.join(right, on="key", how="left")


run_timed(job)
