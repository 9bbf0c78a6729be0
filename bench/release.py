"""This build beside an earlier release: the rate of each job, and the cost of a first build."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import formats
import gpss
import local
import postgres
import topics
import upserts
from measure import Cost, Movers, Scale, race, target, timed, with_build

FIRST_RELEASE = "10d689d"
# Each is one of another benchmark's movers.
JOBS: dict[str, tuple[Callable[[Scale], Movers], str]] = {
    "PostgreSQL": (postgres.untidy_movers, "Clean"),
    "bad records": (postgres.untidy_movers, "One bad record in 1,000"),
    "CSV": (formats.formats_movers, "CSV"),
    "Avro": (formats.formats_movers, "Avro"),
    "upserts": (upserts.upserts_movers, "Offtake"),
    "GPSS": (gpss.gpss_movers, "Offtake"),
    "files": (local.files_movers, "Offtake"),
    "SQLite": (local.sqlite_movers, "Offtake"),
    "topic": (topics.copy_movers, "Offtake"),
    "produce": (topics.produce_movers, "offtake produce"),
    "jq": (topics.jq_movers, "Offtake"),
    "Python": (topics.python_movers, "Offtake, trivial handler"),
}


def release(scale: Scale) -> None:
    """Each job, or those that OFFTAKE_JOBS lists, beside the earlier build that OFFTAKE_BASELINE names"""
    baseline = os.environ.get("OFFTAKE_BASELINE") or sys.exit("set OFFTAKE_BASELINE to the path of an earlier build")
    chosen = os.environ.get("OFFTAKE_JOBS", ",".join(JOBS)).split(",")
    if unknown := set(chosen) - set(JOBS):
        sys.exit(f"there is no job named {', '.join(unknown)}. The jobs are {', '.join(JOBS)}")
    for job in chosen:
        movers, name = JOBS[job]
        mover = movers(scale)[name]
        builds: Movers = {
            f"{job}, the earlier build": partial(with_build, baseline, mover),
            f"{job}, this build": mover,
        }
        earlier, ours = race(builds, scale.rounds).values()
        target(f"{job}: rate against the earlier build", ours.rate / earlier.rate, at_least=0.97)


def quick_start(commit: str) -> Cost:
    """In a fresh copy of the source. The crates are downloaded first, so that only the build and the run count."""
    source = subprocess.run(["git", "archive", commit], check=True, capture_output=True).stdout
    # Not below the repository, whose settings for cargo would apply to it.
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=folder, check=True)
        return timed([f"{folder}/scripts/quickstart"], 1)


def first_build(_: Scale) -> None:
    """The quick start from cold, for the last commit and for the first release"""
    earlier, ours = quick_start(FIRST_RELEASE), quick_start("HEAD")
    print(f"\n- the first release: {earlier.cpu_seconds:.0f} CPU seconds, in {1 / earlier.rate:.0f} s")
    print(f"- the last commit: {ours.cpu_seconds:.0f} CPU seconds, in {1 / ours.rate:.0f} s")
    target("CPU against the first release", ours.cpu_seconds / earlier.cpu_seconds, at_most=0.6)
