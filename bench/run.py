"""Runs benchmarks. `scripts/bench` builds Offtake, starts the servers and calls this."""

import argparse
import os
import shutil

import connector
import formats
import gpss
import greenplum
import growth
import lake
import local
import memory
import mirror
import operating
import postgres
import release
import sharing
import tables
import topics
import upserts
from measure import WORK, Scale

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in [
        postgres.backlog,
        release.release,
        release.first_build,
        postgres.untidy,
        postgres.trickle,
        memory.memory,
        sharing.pipelines,
        sharing.joining,
        growth.growth,
        growth.distance,
        operating.listen,
        operating.audit,
        gpss.gpss,
        greenplum.greenplum,
        upserts.upserts,
        tables.wide,
        tables.hot_key,
        tables.defaults,
        tables.duplicates,
        tables.csv_file,
        mirror.mirror,
        connector.connector,
        formats.formats,
        local.files,
        local.sqlite,
        lake.iceberg,
        lake.parquet,
        lake.large_objects,
        topics.copy,
        topics.produce,
        topics.python,
        topics.jq,
    ]
}


def main() -> None:
    listing = "\n".join(f"  {name:12}{benchmark.__doc__}" for name, benchmark in BENCHMARKS.items())
    parser = argparse.ArgumentParser("scripts/bench", epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {', '.join(unknown)}")
    needs = {"release": "OFFTAKE_BASELINE", "greenplum": "GREENPLUM_URL"}
    by_default = [name for name in BENCHMARKS if name not in needs or needs[name] in os.environ]
    for name in arguments.names or by_default:
        print(f"\n## {BENCHMARKS[name].__doc__}", flush=True)
        BENCHMARKS[name](Scale(arguments.events, arguments.rounds))
    shutil.rmtree(WORK, ignore_errors=True)


if __name__ == "__main__":
    main()
