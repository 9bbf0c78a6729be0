"""Runs franz-go's own tests against the built-in broker: python3 -m interop.franz_go [--light]"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from interop.servers import ROOT, Offtake

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
VERSION = "v1.22.3"

# Those of its tests that use a broker, and need neither authentication nor share groups.
TESTS = (Path(__file__).parent / "franz-go-tests.txt").read_text().split()
# These spend their time waiting out the client's own timers.
SLOW = {"TestIssue337", "TestIssue434", "TestIssue523"}


def build() -> Path:
    module = ROOT / "target" / f"franz-go-{VERSION}"
    binary = module / "kgo.test"
    if not binary.exists():
        if not shutil.which("go"):
            raise SystemExit("franz-go's tests need Go 1.25 or later; install it from https://go.dev/dl/")
        module.mkdir(parents=True, exist_ok=True)
        (module / "go.mod").write_text("module interop\n")
        subprocess.run(["go", "get", "-t", f"{PACKAGE}@{VERSION}"], cwd=module, check=True)
        subprocess.run(["go", "test", "-c", "-o", binary, PACKAGE], cwd=module, check=True)
    return binary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--light", action="store_true", help="a tenth of the records, and no test that mostly waits")
    light = parser.parse_args().light
    wanted = [name for name in TESTS if not (light and name in SLOW)]
    command = [str(build()), "-test.v", "-test.timeout=10m", f"-test.run=^({'|'.join(wanted)})$"]
    # A rebalance under the consumer protocol takes two heartbeats.
    settings = ["group.consumer.heartbeat.interval.ms=500"] if light else []
    with tempfile.TemporaryDirectory() as scratch, Offtake(Path(scratch) / "broker", *settings) as broker:
        records = "5000" if light else "50000"
        env = {"KGO_SEEDS": broker.address, "KGO_TEST_RF": "1", "KGO_TEST_RECORDS": records, "KGO_LOG_LEVEL": "none"}
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)
    passed = re.findall(r"^--- PASS: (\w+)", done.stdout, re.MULTILINE)
    missing = sorted(set(wanted) - set(passed))
    if missing or done.returncode != 0:
        raise SystemExit(f"{done.stdout[-8000:]}{done.stderr[-4000:]}\ndid not pass: {missing}")
    print(f"franz-go {VERSION}: all {len(passed)} tests passed")


if __name__ == "__main__":
    main()
