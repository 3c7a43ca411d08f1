"""The sizes of a corpus, from which a method foresees those of its vectors."""

from dataclasses import dataclass

from tami_dask.data.schema import Schema


@dataclass(frozen=True)
class Sizes:
    schema: Schema
    n_bags: int
    n_instances: int
    nbytes: int

    @property
    def bag_bytes(self) -> int:
        return self.nbytes // self.n_bags

    @property
    def instance_bytes(self) -> int:
        return self.nbytes // self.n_instances

    def dense_vector(self, length: int) -> tuple[int, int]:
        return length, length * self.schema.itemsize

    def residual_vector(self, n_sums: int, centre_bytes: int) -> tuple[int, int]:
        """A sparse one has the entries of its bag, and of the centres."""
        length = n_sums * self.schema.n_features
        if self.schema.sparse:
            return length, self.bag_bytes + centre_bytes
        return self.dense_vector(length)
