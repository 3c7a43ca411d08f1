"""`auto` beside every single method and each of its own candidates, for docs/auto.md.

Run with: uv run python benchmarks/auto.py DATA_FOLDER TASK... [--only NAME]...
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold
from witness_task import GROUPS, rare_witness, read_posts

from tami_dask import Auto, Notice, read_bags
from tami_dask.commands.digits import digit_bags
from tami_dask.engine.corpus import Corpus
from tami_dask.models.base import BagModel
from tami_dask.models.registry import METHODS, assemble


def splits_of(task: str, data: Path) -> list[tuple[Corpus, Corpus]]:
    if task == "reviews":
        bags, y = read_bags(data / "text/movie_reviews.jsonl.gz", dtype="float32")
        folds = StratifiedKFold(5, shuffle=True, random_state=0).split(y, y)
        return [(bags[training], bags[test]) for training, test in folds]
    if task == "digits":
        parts = [(list(part), part.labels) for part in digit_bags()]
    else:
        parts = [(part.bags, part.labels) for part in rare_witness(read_posts(data), task)]
    training, test = (read_bags(bags, labels=y, dtype="float32")[0] for bags, y in parts)
    return [(training, test)]


def measure(name: str, model: BagModel, splits: list[tuple[Corpus, Corpus]]) -> float:
    accuracies, started, choices = [], time.perf_counter(), []
    for training, test in splits:
        fitted = clone(model).fit(training)
        accuracies.append(100 * fitted.score(test, test.labels))
        choices += [row["model"] for row in fitted.search_ or [] if row["chosen"]]
    seconds = (time.perf_counter() - started) / len(splits)
    print(f"{np.mean(accuracies):6.2f}%  {seconds:5.0f} s  {name}", choices or "", flush=True)
    return float(np.mean(accuracies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="+", choices=["digits", "reviews", *GROUPS])
    parser.add_argument("--only", action="append", help="a method or a candidate")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", Notice)
    for task in arguments.tasks:
        print(task)
        splits = splits_of(task, arguments.data)
        models = {name: assemble(name, {}, {}) for name in reversed(list(METHODS))}
        models |= Auto().candidates(splits[0][0].schema.n_features)
        found = {name: measure(name, models[name], splits) for name in arguments.only or models}
        if "auto" in found and len(found) > 1:
            print(
                f"auto, less the best of the others: {found.pop('auto') - max(found.values()):.2f}"
            )


if __name__ == "__main__":
    main()
