"""Encodes and decodes 200,000 records in batches, and keeps them."""

import json

from timed import run_timed


def record(number):
    return {"id": number, "name": f"user {number}", "tags": ["a", "b", number], "score": number / 7}


def job():
    batches = (range(start, start + 100) for start in range(0, 200_000, 100))
    return [json.loads(json.dumps([record(number) for number in batch])) for batch in batches]


run_timed(job)
