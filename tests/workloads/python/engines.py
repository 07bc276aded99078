"""Has Arrow and DuckDB fill 80 MB each on their own threads."""

import os
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

pa.set_cpu_count(4)
database = duckdb.connect(config={"threads": 4})
database.execute(f"COPY (SELECT range AS n FROM range(10000000)) TO '{sys.argv[1]}'")
table = pq.read_table(sys.argv[1])  # arrow
database.execute(f"CREATE TABLE numbers AS FROM '{sys.argv[1]}'")  # duckdb
os._exit(0)
