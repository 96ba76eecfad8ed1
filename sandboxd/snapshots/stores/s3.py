"""A store in an S3 bucket, on AWS or on any compatible server."""

import base64
import hashlib
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from ...errors import InvalidRequestError, UnavailableError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

MAX_ATTEMPTS = 5
TIMEOUT_SECONDS = 6  # a request times out after this long without a byte moving, however long it is
MAX_TIMEOUTS = 2  # give up after this many timeouts

# A key with one of these names below our folders belongs to another store, whose prefix lies inside ours.
TOP_LEVEL = frozenset({"installation", "sandboxes", "snapshots", "images", "packs", "drafts"})

_URL = re.compile(r"s3://(?P<bucket>[\w.-]{3,255})(?P<path>(/(?!\.\.?(/|$))[^/?#@\x00-\x1f]+)*)/?", re.ASCII)
_NOT_S3 = "its server does not answer as S3 does. Check AWS_ENDPOINT_URL"
_REQUEST_ERRORS = (exceptions.BotoCoreError, exceptions.ClientError, HTTPError, ResponseParserError)
_TIMEOUTS = (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError)
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_TRANSIENT_CODES = {"BadDigest", "IncompleteBody", "OperationAborted", "RequestTimeout"}
_TRANSIENT_CODES |= {"XAmzContentSHA256Mismatch"}


class S3Store:
    folder: Path | None = None

    def __init__(self, url: str) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise InvalidRequestError(  # without the URL, which may hold a key
                "invalid_config",
                "SANDBOXD_STORE_URL must look like s3://bucket/prefix. The server goes in AWS_ENDPOINT_URL, "
                "and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )
        self.url = url.removesuffix("/")
        self._bucket = parts["bucket"]
        self._prefix = f"{parts['path']}/"[1:]
        self._client = _connect()

    def create(self) -> None:
        def create() -> None:
            try:
                # Unlike HeadBucket, this says why it fails, and needs no rights beyond the prefix.
                self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            except exceptions.ClientError as error:
                if _code(error) != "NoSuchBucket":
                    raise
                self._create_bucket()

        self._retry(create)

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        last = "" if length is None else start + max(length, 1) - 1  # HTTP has no empty range
        byte_range: dict[str, Any] = {"Range": f"bytes={start}-{last}"} if start or length is not None else {}

        def get() -> bytes | None:
            try:
                reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **byte_range)
            except exceptions.ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                if _code(error) == "InvalidRange":
                    return b""
                raise
            data = reply["Body"].read()
            return (data if "ContentRange" in reply else data[start:])[:length]  # a server may ignore Range

        return self._retry(get)

    def put(self, key: str, data: bytes) -> None:
        # Content-MD5 is the one checksum that every compatible server verifies.
        digest = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        full_key = self._prefix + key
        self._retry(self._client.put_object, Bucket=self._bucket, Key=full_key, Body=data, ContentMD5=digest)

    def delete(self, key: str) -> None:
        def delete() -> None:
            try:
                self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)
            except exceptions.ClientError as error:
                if _code(error) != "NoSuchKey":  # some servers report an absent key, unlike S3
                    raise

        self._retry(delete)

    def list(self, folder: str) -> Iterator[tuple[str, int]]:
        query = {"Bucket": self._bucket, "Prefix": f"{self._prefix}{folder}/"}
        while True:
            page = self._retry(self._client.list_objects_v2, **query)
            if "IsTruncated" not in page:  # without this check, any web page would parse as an empty list
                raise self._unavailable(_NOT_S3)
            for item in page.get("Contents", ()):
                key = item["Key"].removeprefix(self._prefix)
                names = key.split("/")[1:]
                # Skip the folder markers of web consoles, which end in a slash, and files such as .DS_Store.
                if names[-1][:1] not in ("", ".") and TOP_LEVEL.isdisjoint(names):
                    yield key, item["Size"]
            if not page["IsTruncated"]:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _create_bucket(self) -> None:
        region = self._client.meta.region_name
        location: dict[str, Any] = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        if region in ("us-east-1", "aws-global"):  # the default region must not be named
            location = {}
        try:
            self._client.create_bucket(Bucket=self._bucket, **location)
        except exceptions.ClientError as error:
            if _code(error) != "BucketAlreadyOwnedByYou":
                raise

    def _retry(self, request: Callable[..., T], **arguments: Any) -> T:
        """Make a request, and retry transient failures with backoff. Raises UnavailableError in the end.

        boto3's own retries do not cover a reply that breaks off, and do not tell a timeout from a refusal.
        """
        failures = timeouts = 0
        while True:
            try:
                return request(**arguments)
            except _REQUEST_ERRORS as error:
                failures += 1
                if _is_timeout(error):
                    timeouts += 1
                if failures == MAX_ATTEMPTS or timeouts == MAX_TIMEOUTS or not _is_transient(error):
                    raise self._unavailable(_cause(error)) from None  # the original may quote a secret
            time.sleep(random.uniform(0.05, 0.1) * 2**failures)

    def _unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError("store_unavailable", f"The store {self.url} cannot be used: {cause}.")


def _connect() -> "S3Client":
    config = Config(
        connect_timeout=TIMEOUT_SECONDS,
        read_timeout=TIMEOUT_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=64,
        tcp_keepalive=True,
        # Many compatible servers refuse the newer checksums, or store their framing as data.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        # AWS's other tools read AWS_REGION; boto3 reads only AWS_DEFAULT_REGION.
        return boto3.Session(region_name=os.environ.get("AWS_REGION") or None).client("s3", config=config)
    except (exceptions.BotoCoreError, ValueError) as error:
        detail = f"The AWS_* settings are not usable: {_cause(error)}."
        raise InvalidRequestError("invalid_config", detail) from None


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _is_timeout(error: BaseException | None) -> bool:
    """Return whether a timeout caused the error. One while sending is reported as a closed connection."""
    while error and not isinstance(error, (*_TIMEOUTS, TimeoutError)):
        error = error.__context__
    return error is not None


def _is_transient(error: Exception) -> bool:
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in _TRANSIENT_STATUSES or _code(error) in _TRANSIENT_CODES
    return isinstance(error, _BROKEN)


def _cause(error: Exception) -> str:
    """Describe an error for the user, with all credentials masked."""
    text = str(error)
    if isinstance(error, exceptions.ClientError):
        message = error.response.get("Error", {}).get("Message") or "no reason was given"
        text = f"{message.rstrip('.')} ({_code(error)})"
        if _code(error) == "IncompleteBody":  # what MinIO says when a write finds no room
            text += ". Its disk may be full"
    elif isinstance(error, ResponseParserError):
        text = _NOT_S3
    elif _is_timeout(error):
        text = f"its server did not answer within {TIMEOUT_SECONDS} seconds"
    elif isinstance(error, exceptions.NoCredentialsError):
        text = "there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    elif "Invalid header value" in text:  # that message quotes the header, and so the secret
        text = "AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN holds a character that HTTP forbids, such as a newline"
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if secret := os.environ.get(name):
            text = text.replace(secret, "***")
    return re.sub(r"[^/\s]*:[^/\s]*@", "***@", text).rstrip(".")  # a password in the endpoint's URL
