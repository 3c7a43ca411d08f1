"""What a job may compute with."""

from dataclasses import dataclass, field
from typing import Any

from tami_dask.data.checks import check_count, check_positive, parse_size
from tami_dask.data.errors import InputError
from tami_dask.store.places import Place

LARGE_DATA_BYTES = 2**30
"""From this size on, a LocalCluster repays the seconds that it takes to start."""

_SMALLEST_WORKER = "600MB"


@dataclass(frozen=True)
class Resources:
    """What the user asked to compute with. With nothing asked, the data's size decides."""

    workers: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    work_dir: Place | None = None
    patience: float | None = None
    tls_files: tuple[str | None, str | None, str | None] = (None, None, None)
    """The authority's certificate, the client's, and its key."""
    security: Any = field(default=None, repr=False)
    """Instead of them, for a process that the scheduler has started."""

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.wants_local_cluster:
            raise InputError(
                "--workers and --memory-limit start a local cluster, while --scheduler uses a "
                "running one. Give one or the other."
            )
        if self.scheduler is not None:
            _check_address(self.scheduler, self.credentials())
        if any(self.tls_files) and not (self.scheduler or "").startswith("tls://"):
            raise InputError("Certificates are for a --scheduler whose address begins with tls://.")
        if self.patience is not None:
            check_positive("--patience", self.patience)
        if self.workers is not None:
            check_count("--workers", self.workers)
        least = parse_size("", _SMALLEST_WORKER)
        if (
            self.memory_limit is not None
            and parse_size("--memory-limit", self.memory_limit) < least
        ):
            raise InputError(
                f"--memory-limit {self.memory_limit} is too small: a worker's libraries alone "
                f"take about 350MB. Give at least {_SMALLEST_WORKER}."
            )

    @property
    def wants_local_cluster(self) -> bool:
        return self.workers is not None or self.memory_limit is not None

    def wants_cluster(self, data_bytes: int) -> bool:
        is_asked = self.scheduler is not None or self.wants_local_cluster
        return is_asked or data_bytes >= LARGE_DATA_BYTES

    def credentials(self) -> Any:
        """Dask's configuration supplies whatever file is not named."""
        from distributed import Security

        names = "tls_ca_file", "tls_client_cert", "tls_client_key"
        files = {name: file for name, file in zip(names, self.tls_files, strict=True) if file}
        return self.security or Security(**files)


def _check_address(address: str, security: Any) -> None:
    """A client that fails on an unusable address hangs for a minute as it is collected."""
    from distributed.comm.addressing import get_address_host_port

    try:
        get_address_host_port(address)
    except (ValueError, ImportError) as error:
        raise InputError(
            f"--scheduler {address} is no address such as tcp://host:8786: {error}"
        ) from error
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise InputError(f"The TLS certificates or the key cannot be read: {error}") from error
    if address.startswith("tls://") and not context:
        raise InputError(
            f"--scheduler {address} needs certificates. Give --tls-ca-file, --tls-cert and "
            "--tls-key, or name them in Dask's configuration under distributed.comm.tls."
        )
