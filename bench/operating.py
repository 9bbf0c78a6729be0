"""What watching and checking the main job cost."""

import socket
import threading
import urllib.request
from contextlib import suppress

import postgres
import workload
from measure import OFFTAKE, WORK, Cost, Scale, pipeline, race, target, timed, topic_of, verify


def listen(scale: Scale) -> None:
    """The backlog with --listen on and scraped each second, beside the same without"""
    count, lines = scale.events, workload.json_lines(scale.events)

    def scraped() -> Cost:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        opener, is_done = urllib.request.build_opener(urllib.request.ProxyHandler({})), threading.Event()
        answers: list[bytes] = []

        def scrape() -> None:
            while not is_done.wait(1):
                with suppress(OSError):
                    answers.append(opener.open(f"http://127.0.0.1:{port}/metrics").read())

        threading.Thread(target=scrape, daemon=True).start()
        cost = postgres.load(
            [*pipeline(topic_of(lines), postgres.SINK), "--until-end", f"--listen={port}"], lines, count
        )
        is_done.set()
        verify("the scraping", any(b"offtake_records_total" in answer for answer in answers), True)
        return cost

    plain, watched = race({"Plain": lambda: postgres.offtake(lines, count), "Scraped": scraped}, scale.rounds).values()
    target("rate when scraped", watched.rate / plain.rate, at_least=0.98)


def audit(scale: Scale) -> None:
    """An audit of the backlog's table, beside its load"""
    count, lines = scale.events, workload.json_lines(scale.events)
    movers = {
        "Load": lambda: postgres.offtake(lines, count),
        "Audit": lambda: timed([OFFTAKE, "audit", WORK / "pipeline.yaml"], count),
    }
    load, check = race(movers, scale.rounds).values()
    target("time against the load", load.rate / check.rate, at_most=2)
