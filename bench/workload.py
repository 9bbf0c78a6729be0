"""The standard workload: shop events of about 214 bytes, the same on every run, and their variants."""

import json
import random
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

COLUMNS = {
    "id": "bigint",
    "ts": "timestamptz",
    "user_id": "bigint",
    "kind": "text",
    "country": "text",
    "amount": "numeric(12,2)",
    "quantity": "integer",
    "paid": "boolean",
    "url": "text",
    "note": "text",
}
TABLE = f"events ({', '.join(f'{name} {kind}' for name, kind in COLUMNS.items())})"
CACHE = Path("target/bench")
FIRST_TIME, TIME_STEP = datetime(2026, 1, 1, microsecond=1), timedelta(microseconds=1237)

# Each field's value as JSON text.
Event = dict[str, str]


def events(count: int) -> Iterator[Event]:
    draw = random.Random(1)
    kinds = [json.dumps(kind) for kind in ["view", "click", "cart", "purchase", "refund"]]
    countries = [json.dumps(country) for country in ["DE", "US", "JP", "BR", "IN", "FR", "NG", "AU"]]
    notes = 3 * ["null"] + 6 * ['"left at the front desk"'] + [r'"said \"fragile\"\nhandle with care, café"']
    time = FIRST_TIME
    for number in range(count):
        yield {
            "id": str(number),
            "ts": f'"{time.isoformat(timespec="microseconds")}Z"',
            "user_id": str(draw.randrange(1_000_000)),
            "kind": draw.choice(kinds),
            "country": draw.choice(countries),
            "amount": f"{draw.randrange(1, 1000)}.{draw.randrange(100):02}",
            "quantity": str(draw.randrange(1, 10)),
            "paid": draw.choice(("true", "false")),
            "url": f'"https://shop.example/p/{draw.getrandbits(64):016x}"',
            "note": draw.choice(notes),
        }
        time += TIME_STEP


def clean(event: Event, _: random.Random) -> Event:
    return event


def dirty(event: Event, _: random.Random) -> Event:
    """One in 1,000 cannot be loaded."""
    return event | {"quantity": '"many"'} if event["id"].endswith("999") else event


def shuffled(event: Event, draw: random.Random) -> Event:
    """The fields in random order, and each but `id` absent one time in ten."""
    names = sorted(event, key=lambda _: draw.random())
    return {name: event[name] for name in names if name == "id" or draw.random() >= 0.1}


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """A file that `make` writes on first use."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        make(draft)
        draft.rename(path)
    return path


def json_lines(count: int, variant: Callable[[Event, random.Random], Event] = clean) -> Path:
    def make(path: Path) -> None:
        draw = random.Random(2)
        with path.open("w", encoding="utf-8") as out:
            for event in events(count):
                out.write("{" + ",".join([f'"{name}":{value}' for name, value in variant(event, draw).items()]) + "}\n")

    return cached(f"{variant.__name__}-{count}.jsonl", make)
