"""The status page in Chromium: `status_page.py OFFTAKE CASE [SCREENSHOT_FOLDER]`.

Each case runs Offtake on a folder of its own, with the built-in broker or with files as sources.
"""

import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

OFFTAKE, CASE, *SCREENSHOTS = sys.argv[1:]
PATIENCE_SECONDS = 120
DESKTOP, PHONE = {"width": 1100, "height": 800}, {"width": 390, "height": 844}
LONG_TOPIC = "emea.warehouse_management.inventory_adjustments.confirmed.v2"
TABLE = "sink: {kind: sqlite, path: shop.db, table: orders}"
SPACED = "two   spaces,  " + "é" * 100


def wait_until(what: str, is_so: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


def await_text(place: Locator, text: str) -> None:
    wait_until(f"the page says `{text}`", lambda: any(text in shown for shown in place.all_inner_texts()))


def await_refreshes(page: Page, count: int) -> None:
    for _ in range(count):
        page.wait_for_event("requestfinished")


def screenshot(page: Page, name: str) -> None:
    for folder in SCREENSHOTS:
        page.screenshot(path=f"{folder}/{name}.png")


def card(page: Page, name: str) -> Locator:
    return page.locator("article", has=page.get_by_role("button", name=re.compile(rf"\b{name}$")))


def is_in_view(place: Locator) -> bool:
    test = "box.height > 0 && box.top >= 0 && box.bottom <= innerHeight && box.left >= 0 && box.right <= innerWidth"
    return bool(place.evaluate(f"node => {{ const box = node.getBoundingClientRect(); return {test}; }}"))


def expect_no_overflow(page: Page) -> None:
    wide = page.evaluate(
        """[...document.querySelectorAll("html, .scroll, td, article")]
            .filter((node) => node.scrollWidth > node.clientWidth).map((node) => node.outerHTML.slice(0, 80))"""
    )
    assert not wide, wide


def append(path: Path, *lines: str) -> None:
    with path.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def add_file_pipeline(folder: Path, name: str, rest: str) -> Path:
    """Returns the file that it reads."""
    (folder / f"{name}.yaml").write_text(f"name: {name}\nsource: {{kind: file, path: {name}.log}}\n{rest}")
    append(folder / f"{name}.log", '{"id": 1}')
    return folder / f"{name}.log"


def open_shop(folder: Path) -> closing[sqlite3.Connection]:
    database = sqlite3.connect(folder / "shop.db", isolation_level=None, timeout=PATIENCE_SECONDS)
    database.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER)")
    return closing(database)


@contextmanager
def running(folder: Path, page: Page) -> Iterator[subprocess.Popen[bytes]]:
    """Runs the folder, with its page open."""
    log = folder / "offtake.txt"
    with log.open("w") as file:
        process = subprocess.Popen([OFFTAKE, "run", folder, "--listen", "0", "--stuck-after", "2s"], stderr=file)
    try:
        address = re.compile(r"the status page is at (http://127\.0\.0\.1:\d+/)")
        wait_until("it listens", lambda: address.search(log.read_text()) or process.poll() is not None)
        page.goto(address.findall(log.read_text())[0])
        yield process
    except BaseException:
        print(log.read_text()[-3000:], file=sys.stderr)
        raise
    finally:
        process.kill()
        process.wait()


def many_pipelines(folder: Path, page: Page) -> None:
    (folder / "orders.jsonl").write_text("".join(f'{{"id": {number}}}\n' for number in range(2000)))
    wide = f"name: inventory\nsource: {{brokers: embedded, topics: {LONG_TOPIC}}}\nsink: {{kind: file, path: out}}\n"
    broker = f"broker: {{topics: [{{name: {LONG_TOPIC}, partitions: 200, sample: orders.jsonl}}]}}"
    (folder / "inventory.yaml").write_text(wide + broker)
    for number in range(197):
        add_file_pipeline(folder, f"store-{number}", "sink: {kind: discard}")
    add_file_pipeline(folder, "a_name_without_any_break_" * 2, "sink: {kind: discard}")
    last = add_file_pipeline(folder, "zones", "format: json\nsink: {kind: file, path: zones.out}")
    with running(folder, page) as process:
        await_text(page.locator("#totals"), "200 running")
        append(last, "not json")
        await_text(page.locator("#totals"), "1 failed · 199 running")
        for name, size in [("desktop", DESKTOP), ("phone", PHONE)]:
            page.set_viewport_size(size)
            page.evaluate("scrollTo(0, 0)")
            reason = page.locator("article").first.locator(".reason")
            assert reason.inner_text().startswith(f"stopped at the bad record at {last} ") and is_in_view(reason)
            expect_no_overflow(page)
            screenshot(page, f"{name}-overview")

            inventory = card(page, "inventory")
            inventory.get_by_role("button").click()
            await_text(inventory.locator(".partitions summary"), "Partitions (200")
            assert not inventory.locator("tbody").is_visible()
            inventory.locator(".partitions summary").click()
            row = inventory.locator("tbody tr").first
            row.scroll_into_view_if_needed()
            assert LONG_TOPIC in row.inner_text() and all(map(is_in_view, row.locator("td").all()))
            expect_no_overflow(page)
            screenshot(page, f"{name}-partitions")
            inventory.get_by_role("button").click()

        page.locator("#filter").fill("store-19")
        assert page.locator("article:visible").count() == 8
        page.locator("#filter").fill("")
        page.locator("article").last.scroll_into_view_if_needed()
        process.kill()
        await_text(page.locator("#offline"), "does not answer. Its last answer was on ")
        assert is_in_view(page.locator("#offline")) and re.search(r"\d:\d\d:\d\d", page.inner_text("#offline"))
        assert set(page.locator(".state").all_inner_texts()) == {"failed", "was running"}
        assert page.locator("[data-tone=good]").count() == 0
        screenshot(page, "phone-stopped")


def selection(folder: Path, page: Page) -> None:
    def select(place: Locator) -> str:
        place.click(click_count=3)
        return str(page.evaluate("getSelection().toString()"))

    def copied() -> str:
        page.keyboard.press("Control+c")
        return str(page.evaluate("navigator.clipboard.readText()"))

    orders = add_file_pipeline(folder, "orders", TABLE)
    other = add_file_pipeline(folder, "other", "format: json\nsink: {kind: file, path: out}")
    append(orders, "bad")
    with open_shop(folder) as shop, running(folder, page):
        await_text(page.locator(".error"), "bad")
        error = select(page.locator(".error"))
        append(orders, "worse")
        await_text(card(page, "orders").locator(".letters summary"), "2 of 2")
        assert "bad" in error and copied() == error

        shop.execute("BEGIN IMMEDIATE")
        append(orders, '{"id": 2}')
        place = card(page, "orders").locator(".reason")
        await_text(place, "stuck for")
        reason = select(place)
        await_refreshes(page, 3)
        # It also outlasts a change of the order.
        append(other, "bad")
        await_text(page.locator("h2").first, "other")
        assert reason.startswith("stuck for") and copied() == reason and page.is_visible("#held")
        screenshot(page, "selection")
        page.evaluate("getSelection().empty()")
        wait_until("the reason is refreshed", lambda: place.inner_text().strip() != reason.strip())


def lone_failure(folder: Path, page: Page) -> None:
    log = add_file_pipeline(folder, "strict", "format: json\nsink: {kind: file, path: out}")
    with running(folder, page) as process:
        await_text(page.locator(".state"), "running")
        append(log, "not json")
        assert process.wait(PATIENCE_SECONDS) == 1
        await_text(page.locator("#offline"), "Offtake has exited")
        assert page.inner_text(".state") == "failed"
        assert page.inner_text("article .reason").startswith("stopped at the bad record")
        assert page.inner_text(".now") != "now" and "running" not in page.inner_text("main")
        screenshot(page, "lone-failure")


def dead_letters(folder: Path, page: Page) -> None:
    log = add_file_pipeline(folder, "orders", TABLE)
    append(log, *["bad"] * 24, SPACED)
    with log.open("a") as file:
        file.write('{"id"')
    page.set_viewport_size(PHONE)
    with open_shop(folder):
        with running(folder, page):
            await_text(page.locator(".letters summary"), "20 of 25")
            start, _ = page.locator("code").first.inner_text().split("... (")
            assert SPACED.startswith(start) and start.endswith("é"), start
            wait_until("5 bytes are left", lambda: page.locator("tbody td").last.inner_text() == "5")
            assert page.locator("tbody td").first.inner_text() == str(log)
            expect_no_overflow(page)
            screenshot(page, "phone-letters")
        with running(folder, page):
            await_text(page.locator(".since-start"), "Any earlier dead letters are in table offtake_dead_letters")
            assert page.inner_text(".bad") == "0"


def main() -> None:
    cases = {case.__name__: case for case in [many_pipelines, selection, lone_failure, dead_letters]}
    # Nothing but the page's own address resolves.
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport=DESKTOP, permissions=["clipboard-read"])
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        errors: list[object] = []
        page.on("pageerror", lambda error: errors.append(error))
        cases[CASE](Path(folder), page)
        assert not errors, errors


main()
