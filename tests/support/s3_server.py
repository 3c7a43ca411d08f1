"""A real S3 server for tests and benchmarks: SeaweedFS, with dummy keys."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from random import SystemRandom

from obstore.exceptions import BaseError
from obstore.store import S3Store

BUCKET = "tami"
KEYS = {"writer": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}


@dataclass(frozen=True)
class S3Server:
    host: str
    port: int
    bucket = f"s3://{BUCKET}"

    @property
    def environment(self) -> dict[str, str]:
        return self.environment_of("writer")

    def environment_of(self, user: str) -> dict[str, str]:
        """With keys given, a client never looks for a metadata service."""
        return {
            "AWS_ENDPOINT_URL": f"http://{self.host}:{self.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": f"dummy-id-of-{user}",
            "AWS_SECRET_ACCESS_KEY": f"dummy-secret-of-{user}",
        }


def free_ports(count: int) -> list[int]:
    """Below those that the system hands out, which another process may get before ours starts."""
    ports = []
    for port in SystemRandom().sample(range(15_000, 32_000), 10 * count):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
    return ports[:count]


@contextmanager
def running_s3_server(folder: Path, host: str = "127.0.0.1") -> Iterator[S3Server]:
    """Only the S3 port listens on ``host``; the server's inner parts stay on loopback."""
    parts = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    server = S3Server(host, ports["s3.port"])
    identities = [_identity(server, user, actions) for user, actions in KEYS.items()]
    (folder / "keys.json").write_text(json.dumps({"identities": identities}))
    options = {
        **ports,
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.ip.bind": host,
        "s3.config": folder / "keys.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "volume.max": 64,
        "master.volumeSizeLimitMB": 1024,
        "master.peers": "none",
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
    }
    command = ["weed", "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process,
    ):
        try:
            _create_bucket(server, ports["filer.port"], process, folder / "log")
            yield server
        finally:
            process.kill()


def _identity(server: S3Server, user: str, actions: Sequence[str]) -> dict[str, object]:
    found = server.environment_of(user)
    keys = {"accessKey": found["AWS_ACCESS_KEY_ID"], "secretKey": found["AWS_SECRET_ACCESS_KEY"]}
    return {"name": user, "credentials": [keys], "actions": actions}


def _create_bucket(server: S3Server, filer_port: int, process: subprocess.Popen, log: Path) -> None:
    config = {name.lower(): value for name, value in server.environment.items()}
    client = S3Store(
        BUCKET, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0}
    )
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(OSError, BaseError):
            filer = HTTPConnection("127.0.0.1", filer_port, timeout=5)
            filer.request("POST", f"/buckets/{BUCKET}/")
            filer.getresponse()
            client.put("ready", bytes(4096))
            client.delete("ready")
            return
        time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
