"""Builds two frames of 10 million rows and joins them, in polars and then in pandas."""

import functools
import sys

import polars as pl

ROWS = 10_000_000
numbers = functools.partial(getattr(pl, "int_range", pl.arange), 0, ROWS, eager=True)


def with_polars():
    left = pl.DataFrame({"key": numbers(), "a": numbers()})  # polars left
    right = pl.DataFrame({"key": numbers(), "b": numbers()})  # polars right
    joined = left.join(right, on="key", how="left")  # polars join
    return left, right, joined


def with_pandas():
    import pandas as pd

    left = pd.DataFrame({"key": range(ROWS), "a": range(ROWS)})  # pandas left
    right = pd.DataFrame({"key": range(1, ROWS + 1), "b": range(ROWS)})  # pandas right
    joined = left.merge(right, on="key", how="left")  # pandas join
    return left, right, joined


held = [with_polars()]
if "pandas" in sys.argv:
    held.append(with_pandas())
