"""Runs the tests' snippets, which read a lake with PyArrow, PyIceberg and boto3.

A request is a line with a length, and so many bytes of Python. The reply is a line of `ok` or `failed` and a length,
and so many bytes of what it printed. One process serves all, since importing those libraries takes seconds.
"""

import contextlib
import datetime
import decimal
import functools
import gzip
import io
import json
import os
import sys
import traceback
import uuid
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.manifest import ManifestFile

ENDPOINT, CATALOG, KEY, SECRET = sys.argv[1:]
REGION, BUCKET = "us-east-1", "lake"
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_DEFAULT_REGION=REGION
)
s3 = boto3.client("s3", endpoint_url=ENDPOINT)
sts = boto3.client("sts", endpoint_url=ENDPOINT)
bucket = pyarrow.fs.S3FileSystem(endpoint_override=ENDPOINT, access_key=KEY, secret_key=SECRET, region=REGION)


@functools.cache
def catalog() -> RestCatalog:
    store = {"s3.endpoint": ENDPOINT, "s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "s3.region": REGION}
    return RestCatalog("tests", uri=CATALOG, **store)


def objects(prefix: str) -> list[str]:
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def files(place: str) -> list[str]:
    """The files below a folder or an `s3://` prefix that a reader would take for data, by name."""
    if place.startswith("s3://"):
        found = [f"s3://{BUCKET}/{key}" for key in objects(place.split("/", 3)[3] + "/")]
    else:
        found = [str(path) for path in Path(place).rglob("*") if path.is_file()]
    return sorted((path for path in found if not Path(path).name.startswith(".")), key=lambda path: Path(path).name)


def content(path: str) -> bytes:
    if path.startswith("s3://"):
        return s3.get_object(Bucket=BUCKET, Key=path.split("/", 3)[3])["Body"].read()
    return Path(path).read_bytes()


def parquet(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(content(path)))


def dataset(place: str) -> ds.Dataset:
    """As a user would open it: with the types of its first file, and Hive's partitions."""
    store = bucket if place.startswith("s3://") else None
    with_uuids = ds.ParquetFileFormat(arrow_extensions_enabled=True)
    return ds.dataset(place.removeprefix("s3://"), filesystem=store, format=with_uuids, partitioning="hive")


def exact(value: object) -> str:
    """JSON in which a decimal has its digits, and no zeros at its end."""
    match value:
        case decimal.Decimal():
            digits = format(value, "f")
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case dict():
            return "{" + ",".join(f"{exact(name)}:{exact(field)}" for name, field in value.items()) + "}"
        case list() | tuple():
            return "[" + ",".join(map(exact, value)) + "]"
        case datetime.date() | datetime.time():
            return exact(value.isoformat())
        case bytes():
            return exact("\\x" + value.hex())
        case uuid.UUID():
            return exact(str(value))
        case _:
            return json.dumps(value, ensure_ascii=False)


def show(table: pa.Table) -> None:
    for row in table.to_pylist():
        print(exact(row))


def lines_of(path: str) -> list[str]:
    if path.endswith(".parquet"):
        return [exact(row) for row in parquet(path).read().to_pylist()]
    data = content(path)
    if path.endswith(".gz"):
        data = gzip.decompress(data)
    elif path.endswith(".zst"):
        data = pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()
    return data.decode().splitlines()


@functools.lru_cache(64)
def first_rows_of(path: str) -> list[dict[str, object]]:
    return parquet(path).read().to_pylist()


first_lines_of = functools.cache(lines_of)
entries_by_manifest: dict[str, list[tuple[int, str]]] = {}


def table_files(name: str) -> list[str]:
    """The data files of a table, in the order of their commits."""
    if not catalog().table_exists(name):
        return []
    table = catalog().load_table(name)

    def entries(manifest: ManifestFile) -> list[tuple[int, str]]:
        if manifest.manifest_path not in entries_by_manifest:
            live = manifest.fetch_manifest_entry(table.io)
            entries_by_manifest[manifest.manifest_path] = [(it.sequence_number, it.data_file.file_path) for it in live]
        return entries_by_manifest[manifest.manifest_path]

    snapshot = table.current_snapshot()
    manifests = snapshot.manifests(table.io) if snapshot else []
    return [path for _, path in sorted(entry for manifest in manifests for entry in entries(manifest))]


def serve() -> None:
    while length := sys.stdin.buffer.readline():
        code, printed, status = sys.stdin.buffer.read(int(length)).decode(), io.StringIO(), "ok"
        try:
            with contextlib.redirect_stdout(printed):
                exec(code, dict(globals()))
        except Exception:
            status = "failed"
            printed.write(traceback.format_exc())
        reply = printed.getvalue().encode()
        sys.stdout.buffer.write(f"{status} {len(reply)}\n".encode() + reply)
        sys.stdout.buffer.flush()


serve()
