"""The settings that bags are stored with."""

from dataclasses import dataclass, field
from functools import cached_property

from tami_dask.data.bags import BLOCK_BYTES
from tami_dask.data.checks import check_choice
from tami_dask.data.schema import Schema, TextSettings
from tami_dask.text.options import TextOptions


@dataclass(frozen=True)
class Layout:
    """The dtype, sparsity, shard size and text settings that bags are stored with.

    ``like`` is the schema of the model that the bags are for, or of the store that they join. It
    supplies the settings that are None.
    """

    dtype: str | None = None
    sparse: bool | None = None
    shard_bytes: int = BLOCK_BYTES
    text: TextOptions = field(default_factory=TextOptions)
    like: Schema | None = None

    def __post_init__(self) -> None:
        check_choice("dtype", self.value_type, ["float32", "float64"])

    @property
    def value_type(self) -> str:
        return self.dtype or (self.like.dtype if self.like else "float32")

    @cached_property
    def text_settings(self) -> TextSettings:
        return self.text.settings(self.like.text if self.like else None)
