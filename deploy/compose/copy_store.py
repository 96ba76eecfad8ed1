"""Copies the store from MinIO to Garage. scripts/move-store.sh runs it in the daemon's container."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3

from sandboxd.snapshots.repository import INSTALLATION
from sandboxd.snapshots.stores.s3 import S3Store

BUCKET, PREFIX = "sandboxd", "store/"


def main() -> None:
    new = S3Store(f"s3://{BUCKET}/{PREFIX}")
    old = boto3.client(
        "s3",
        endpoint_url="http://minio:9000",
        aws_access_key_id="sandboxd",
        aws_secret_access_key=os.environ["MINIO_ROOT_PASSWORD"],
    )

    def copy(key: str) -> None:
        new.put(key, old.get_object(Bucket=BUCKET, Key=PREFIX + key)["Body"].read())

    new.create()
    if new.get(INSTALLATION) is not None:  # copying again would put old records over newer ones
        return print("Garage already has a store. Nothing was copied.", file=sys.stderr)
    if BUCKET not in [bucket["Name"] for bucket in old.list_buckets()["Buckets"]]:
        return print("MinIO has no store. Nothing was copied.", file=sys.stderr)
    pages = old.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=PREFIX)
    keys = {item["Key"].removeprefix(PREFIX) for page in pages for item in page.get("Contents", ())}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(copy, keys - {INSTALLATION}))
    if INSTALLATION in keys:
        copy(INSTALLATION)  # last, since the daemon refuses a store without it
    return print(f"Copied {len(keys)} objects.", file=sys.stderr)


if __name__ == "__main__":
    main()
