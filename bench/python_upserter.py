"""The rival for upserts: batched INSERT ... ON CONFLICT, with no error handling and no positions. Usage: TOPIC COUNT"""

import sys

import psycopg
from python_loader import batches
from workload import COLUMNS

STATEMENT = (
    f"INSERT INTO events VALUES ({', '.join(['%s'] * len(COLUMNS))}) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in COLUMNS if name != "id")
).encode()

if __name__ == "__main__":
    with psycopg.connect() as connection:
        for rows in batches(sys.argv[1], int(sys.argv[2])):
            # psycopg prepares the statement, and pipelines the batch.
            connection.cursor().executemany(STATEMENT, rows)
            connection.commit()
