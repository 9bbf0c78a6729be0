"""A GPSS load file, beside the same SQL fed from a file."""

import json

import postgres
import workload
from measure import OFFTAKE, WORK, Cost, Scale, brokers, fresh_folder, race, target, topic_of

MAPPING = {name: f"(j->>'{name}')::{kind}" for name, kind in workload.COLUMNS.items()}


def gpss(scale: Scale) -> None:
    """A GPSS json job with a mapping for each column, beside the same INSERT ... SELECT fed by COPY from a file"""
    count = scale.events // 4
    lines = workload.json_lines(count)
    steps = [
        "CREATE TEMP TABLE lines (j jsonb)",
        f"\\copy lines FROM '{lines}' WITH (FORMAT csv, QUOTE E'\\x01', DELIMITER E'\\x02')",
        f"INSERT INTO events SELECT {', '.join(MAPPING.values())} FROM lines",
    ]
    by_hand = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", *(f"-c{step}" for step in steps)]

    def job() -> Cost:
        source = {"BROKERS": brokers(), "TOPIC": topic_of(lines)}
        value = {"FORMAT": "json", "COLUMNS": [{"NAME": "j", "TYPE": "jsonb"}]}
        kafka = {"INPUT": {"SOURCE": source, "VALUE": value}, "OUTPUT": {"TABLE": "events", "MAPPING": MAPPING}}
        fresh_folder()
        (WORK / "job.yaml").write_text(json.dumps({"VERSION": 2, "KAFKA": kafka}))
        return postgres.load([OFFTAKE, "run", WORK / "job.yaml", "--quit-at-eof"], lines, count)

    movers = {"COPY, then INSERT ... SELECT": lambda: postgres.load(by_hand, lines, count, warm=lines), "Offtake": job}
    yardstick, ours = race(movers, scale.rounds).values()
    target("rate against the same SQL", ours.rate / yardstick.rate, at_least=0.7)
