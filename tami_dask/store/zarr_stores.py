"""A `Place` as a store for the zarr package. Import it only when needed: zarr loads slowly."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import Store

from tami_dask.store.places import Place


class ZarrStore(Store):
    """The whole files below a place. Writes are not atomic, and are meant for drafts.

    Zarr's own ObjectStore needs a client for each array, which would connect and fetch
    credentials anew; given the bucket's client, it writes metadata into every parent folder.
    """

    supports_writes = supports_deletes = True
    supports_listing = False

    def __init__(self, place: Place, *, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self._place = place

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZarrStore) and other._place == self._place

    def __hash__(self) -> int:
        return hash(self._place)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: Any = None
    ) -> Buffer | None:
        assert byte_range is None  # Only the sharding codec reads parts.
        try:
            content = await asyncio.to_thread((self._place / key).read_bytes)
        except FileNotFoundError:
            return None
        return prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, Any]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self._place / key).is_file)

    async def set(self, key: str, value: Buffer) -> None:
        assert not self.read_only
        (file := self._place / key).parent.make_folder()
        await asyncio.to_thread(file.write_bytes, value.as_numpy_array().data)

    async def delete(self, key: str) -> None:
        assert not self.read_only
        await asyncio.to_thread((self._place / key).unlink, missing_ok=True)

    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError("Manifests say what there is, so nothing is ever listed.")

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:  # noqa: ARG002
        return self.list()

    list_dir = list_prefix
