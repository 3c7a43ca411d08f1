"""The rare-witness task: does a bag of newsgroup posts hold one from the target group?"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tami_dask.data.bags import Array

GROUPS = "sci.space", "rec.autos", "comp.graphics"
POSTS_PER_BAG, NO_WITNESS = 20, -1


@dataclass(frozen=True)
class Split:
    bags: list[list[str]]
    witnesses: Array
    """The place of each bag's post from the target group, or `NO_WITNESS`."""

    @property
    def labels(self) -> Array:
        return (self.witnesses != NO_WITNESS).astype(int)


def read_posts(data: Path) -> pd.DataFrame:
    return pd.read_parquet(data / "text/newsgroup_posts.parquet")


def rare_witness(
    posts: pd.DataFrame, group: str, seed: int = 0, test_size: int = POSTS_PER_BAG
) -> tuple[Split, Split]:
    """Training and test bags, drawn with replacement. Half hold exactly one post of ``group``."""
    random = np.random.default_rng(seed)

    def draw(split: str, n_bags: int, size: int) -> Split:
        pool = posts[posts.split == split]
        texts, in_group = pool.text.to_numpy(), (pool.group == group).to_numpy()
        bags = random.choice(texts[~in_group], (n_bags, size))
        positive = random.permutation(n_bags)[: n_bags // 2]
        witnesses = np.full(n_bags, NO_WITNESS)
        witnesses[positive] = random.integers(size, size=len(positive))
        bags[positive, witnesses[positive]] = random.choice(texts[in_group], len(positive))
        return Split(bags.tolist(), witnesses)

    return draw("train", 3000, POSTS_PER_BAG), draw("test", 1000, test_size)
