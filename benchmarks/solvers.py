"""The three solvers' scores on test bags, for docs/methods.md.

Run with: uv run python benchmarks/solvers.py DATA_FOLDER
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rare_class import GROUPS, accounts, sessions
from sklearn.metrics import average_precision_score
from witness_task import read_posts

from tami_dask import ISK, TAMI, BagClassifier, Notice, ingest, read_bags
from tami_dask.commands.digits import digit_bags

SOLVERS = "exact", "incremental", "sgd"


def tasks(data: Path) -> Iterator[tuple[str, Any, Any]]:
    """A name, a method, and the bags and labels to train on and to test on."""
    reviews = pd.read_parquet(data / "text/imdb.parquet")
    parts = (reviews[reviews.split == s].groupby("bag", sort=False) for s in ("train", "test"))
    yield "IMDb", TAMI(), [(list(p.text.agg(list)), p.label.first().to_numpy()) for p in parts]
    yield "digits", TAMI(20, pooling="concat"), [(bags, bags.labels) for bags in digit_bags()]
    bags, y = read_bags(data / "classic/component.mat")
    is_test = np.arange(len(bags)) % 3 == 0
    for method in TAMI(), ISK():
        yield "component", method, [(bags[part], y[part]) for part in (~is_test, is_test)]
    yield "HDFS", TAMI(), list(sessions(data))
    posts = read_posts(data)
    sizes = ("train", 4_000), ("test", 6_000)
    yield "accounts", TAMI(), [accounts(posts, GROUPS[0], *size) for size in sizes]


def score(model: BagClassifier, test: Any) -> str:
    """The average precision where a class is rare, and otherwise the accuracy."""
    if model.cut_ is None:
        return f"accuracy {model.score(test, test.labels):.2%}"
    sign = 1 if model.positive_ == model.classes_[1] else -1
    found = average_precision_score(
        test.labels == model.positive_, sign * model.decision_function(test)
    )
    return f"average precision {found:.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    warnings.simplefilter("ignore", Notice)
    for name, method, parts in tasks(parser.parse_args().data):
        with tempfile.TemporaryDirectory() as folder:
            training, test = (
                ingest(bags, Path(folder, str(number)), labels=y)
                for number, (bags, y) in enumerate(parts)
            )
            for solver in SOLVERS:
                figure = score(BagClassifier(method, solver=solver).fit(training), test)
                print(f"{name}, {len(training):,} bags, {method}, {solver}: {figure}", flush=True)


if __name__ == "__main__":
    main()
