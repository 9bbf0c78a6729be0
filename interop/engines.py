"""Spark or DuckDB on the test lake: `engines.py ENGINE STORE_URL CATALOG_URL KEY SECRET`.

It runs each line of its input as SQL, and prints the rows and then an empty line. Tables are in the catalog `lake`.
For Spark, `STREAM BROKERS TOPIC TABLE FOLDER` loads a topic's JSON with Structured Streaming.
"""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

ENGINE, STORE, CATALOG, KEY, SECRET = sys.argv[1:]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1", AWS_REGION="us-east-1")

Engine = Callable[[str], Iterable[Iterable[object]]]


def spark() -> Engine:
    from pyspark.sql import SparkSession, functions

    catalog = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "rest",
        ".uri": CATALOG,
        ".cache-enabled": "false",
        ".io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        ".s3.endpoint": STORE,
        ".s3.path-style-access": "true",
        ".s3.access-key-id": KEY,
        ".s3.secret-access-key": SECRET,
    }
    settings = {f"spark.sql.catalog.lake{key}": value for key, value in catalog.items()} | {
        "spark.driver.extraClassPath": str(Path(sys.prefix).parent / "spark/*"),
        "spark.driver.memory": "2g",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")

    def run(sql: str) -> Iterable[Iterable[object]]:
        if not sql.startswith("STREAM "):
            return list(session.sql(sql).collect())
        brokers, topic, table, folder = sql.split()[1:]
        options = {"kafka.bootstrap.servers": brokers, "subscribe": topic, "startingOffsets": "earliest"}
        records = session.readStream.format("kafka").options(**options).load()
        rows = records.select(functions.from_json(records.value.cast("string"), session.table(table).schema).alias("r"))
        writer = rows.select("r.*").writeStream.format("iceberg").option("checkpointLocation", folder)
        writer.trigger(availableNow=True).toTable(table).awaitTermination()
        return []

    return run


def duck() -> Engine:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": "false"})
    for name in ["httpfs", "avro", "iceberg"]:
        path = next(Path(sys.prefix).glob(f"lib/*/site-packages/duckdb_extension_{name}/**/*.duckdb_extension"))
        connection.load_extension(str(path))
    connection.execute(
        f"""SET TimeZone = 'UTC';
        CREATE SECRET (TYPE s3, KEY_ID '{KEY}', SECRET '{SECRET}', ENDPOINT '{STORE.removeprefix("http://")}',
            URL_STYLE 'path', USE_SSL false, REGION 'us-east-1');
        ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{CATALOG}', AUTHORIZATION_TYPE 'none', ACCESS_DELEGATION_MODE 'none')"""
    )
    return lambda sql: connection.execute(sql).fetchall()


if __name__ == "__main__":
    engine = {"spark": spark, "duckdb": duck}[ENGINE]()
    for line in sys.stdin:
        for row in engine(line.strip()):
            print("|".join(map(str, row)))
        print(flush=True)
