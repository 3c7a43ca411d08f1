"""What Zarr is given to read and write a place."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import Store
from zarr.storage import LocalStore

from tami_dask.store.places import Place
from tami_dask.store.urls import Url


def zarr_store(place: Place, *, read_only: bool = False) -> Store:
    if isinstance(place, Url):
        return _UrlStore(place, read_only=read_only)
    return LocalStore(place, read_only=read_only)


class _UrlStore(Store):
    """Whole objects below a URL.

    Zarr's own ObjectStore needs a client for each array, which would connect and fetch
    credentials anew; given the bucket's client, it writes metadata into every parent folder.
    """

    supports_writes = supports_deletes = True
    supports_listing = False

    def __init__(self, url: Url, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self._url = url

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _UrlStore) and other._url == self._url

    def __hash__(self) -> int:
        return hash(self._url)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: Any = None
    ) -> Buffer | None:
        assert byte_range is None  # Only the sharding codec reads parts.
        try:
            content = await asyncio.to_thread((self._url / key).read_bytes)
        except FileNotFoundError:
            return None
        return prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, Any]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self._url / key).is_file)

    async def set(self, key: str, value: Buffer) -> None:
        assert not self.read_only
        await asyncio.to_thread((self._url / key).write_bytes, value.to_bytes())

    async def delete(self, key: str) -> None:
        assert not self.read_only
        await asyncio.to_thread((self._url / key).unlink, missing_ok=True)

    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError("Manifests say what there is, so nothing is ever listed.")

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:  # noqa: ARG002
        return self.list()

    list_dir = list_prefix
