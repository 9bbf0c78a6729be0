"""A GPSS load file, beside the same SQL fed from a file."""

import postgres
import workload
from measure import Cost, Movers, Scale, gpss_job, race, target, topic_of

MAPPING = {name: f"(j->>'{name}')::{kind}" for name, kind in workload.COLUMNS.items()}


def gpss_movers(scale: Scale) -> Movers:
    count = scale.events // 4
    lines = workload.json_lines(count)
    steps = [
        "CREATE TEMP TABLE lines (j jsonb)",
        f"\\copy lines FROM '{lines}' WITH (FORMAT csv, QUOTE E'\\x01', DELIMITER E'\\x02')",
        f"INSERT INTO events SELECT {', '.join(MAPPING.values())} FROM lines",
    ]
    by_hand = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", *(f"-c{step}" for step in steps)]

    def job() -> Cost:
        return postgres.load(gpss_job(topic_of(lines), "jsonb", MAPPING), lines, count)

    return {"COPY, then INSERT ... SELECT": lambda: postgres.load(by_hand, lines, count, warm=lines), "Offtake": job}


def gpss(scale: Scale) -> None:
    """A GPSS json job with a mapping for each column, beside the same INSERT ... SELECT fed by COPY from a file"""
    yardstick, ours = race(gpss_movers(scale), scale.rounds).values()
    target("rate against the same SQL", ours.rate / yardstick.rate, at_least=0.7)
