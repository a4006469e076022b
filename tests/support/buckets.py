"""An S3-compatible server on loopback: moto's, unless RECMILL_WEED is the path of SeaweedFS's `weed`."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import boto3
import httpx
from botocore.config import Config

from .servers import free_port, wait_for

SECRET = "s3cret-Acce55-Key"


class Buckets:
    def __init__(self):
        self.client = boto3.client("s3", config=Config(retries={"max_attempts": 0}, read_timeout=20))
        self._numbers = itertools.count()

    def new(self):
        name = f"bucket{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return name

    def contents(self, bucket):
        keys = [entry["Key"] for entry in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        files = [key for key in keys if not key.endswith("/")]
        return {key: self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in files}


def _command(port, folder):
    if not (weed := os.environ.get("RECMILL_WEED")):
        return [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    account = {"name": "owner", "credentials": [{"accessKey": "owner", "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [account]}))
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    s3 = ["-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", f"-s3.config={folder / 's3.json'}"]
    quiet = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
    quiet += ["-s3.port.iceberg=0", "-volume.max=1000"]
    return [weed, "server", f"-dir={folder}", *quiet, *ports, *s3]


@contextmanager
def s3_server():
    """Meanwhile the environment leads every S3 client to it, and to no other address."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "owner",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        TemporaryDirectory() as folder,
        (Path(folder) / "log").open("w") as log,
        subprocess.Popen(_command(port, Path(folder)), cwd=folder, stdout=log, stderr=log) as process,
    ):

        def answers():
            assert process.poll() is None, (Path(folder) / "log").read_text()
            with suppress(httpx.TransportError):
                return httpx.get(endpoint, trust_env=False)

        try:
            wait_for(answers, "the S3 server")
            yield Buckets()
        finally:
            process.kill()
