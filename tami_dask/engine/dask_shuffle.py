"""A shuffle through Dask's peer-to-peer shuffle of data frames, with a parcel a row."""

import pickle
import secrets
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.delayed import delayed
from distributed import Client, Future

from tami_dask.engine.executors import Shuffle, run_task
from tami_dask.engine.software import for_same_code


def submit_shuffle(client: Client, shuffle: Shuffle) -> list[Future[Any]]:
    # Pickled, so that Dask searches nothing for keys.
    items = [pickle.dumps((for_same_code(shuffle.divide), item)) for item in shuffle.items]
    finish, attempt = pickle.dumps(for_same_code(shuffle.finish)), secrets.token_hex(8)
    # Parcels are bytes, which Dask would otherwise take for text.
    with dask.config.set({"dataframe.convert-string": False}):
        parcels = dd.from_map(
            _divided, range(len(items)), items, attempt=attempt, meta=_frame(0, {})
        )
        # The last partition takes both of its borders.
        borders = [*range(shuffle.n_parts), shuffle.n_parts - 1]
        parts = parcels.set_index("part", divisions=borders, shuffle_method="p2p")
        results = [delayed(_finished, pure=False)(finish, part) for part in parts.to_delayed()]
        futures: list[Future[Any]] = client.compute(results)
    return futures


def is_shuffle_failure(error: BaseException) -> bool:
    """Whether the shuffle itself failed, and not the work before or after it."""
    return isinstance(error, RuntimeError) and "P2P" in f"{type(error).__name__} {error}"[:80]


def _frame(source: int, parcels: dict[int, bytes]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "part": pd.Series(list(parcels), dtype="int64"),
            "source": source,
            "parcel": pd.Series(list(parcels.values()), dtype=object),
        }
    )


def _divided(source: int, item: bytes, attempt: str) -> pd.DataFrame:  # noqa: ARG001
    """``attempt`` only keeps Dask from taking an earlier shuffle's results for this one's."""
    return _frame(source, run_task(*pickle.loads(item)))


def _finished(finish: bytes, part: pd.DataFrame) -> Any:
    return run_task(pickle.loads(finish), part.sort_values("source")["parcel"].tolist())
