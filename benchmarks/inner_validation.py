"""Methods with their settings chosen inside each training fold, for docs/comparison.md.

Run with: uv run python benchmarks/inner_validation.py DATA_FOLDER STUDY [--repeats N]
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.model_selection import (
    GridSearchCV,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_validate,
)

from tami_dask import ISK, BagClassifier, MiFV, MiVLAD, read_bags

STUDIES = {
    "isk": (
        ISK(),
        {"method__psi": [16, 64, 256], "method__epsilon": [None, 0.55, 0.8]},
        ["paper/elephant.mat", "paper/fox.mat", "paper/tiger.mat", "classic/musk1.mat"],
    ),
    "mifv": (
        MiFV(),
        {"method__n_components": [1, 2], "method__variance_floor": [0.01, 1]},
        ["paper/*"],
    ),
    "mivlad-kernel": (MiVLAD(), {"kernel": ["linear", "rbf"]}, ["paper/*"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*dropped the last column")
    method, grid, patterns = STUDIES[arguments.study]
    inner = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(BagClassifier(method), grid, cv=inner)
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=arguments.repeats, random_state=0)
    means, choices = [], Counter()
    for path in [path for pattern in patterns for path in sorted(arguments.data.glob(pattern))]:
        bags, y = read_bags(path, dtype="float32")
        found = cross_validate(search, bags, y, cv=folds, return_estimator=True)
        means.append(100 * found["test_score"].mean())
        choices.update(str(fitted.best_params_) for fitted in found["estimator"])
        print(f"{path.stem}: {means[-1]:.1f}", flush=True)
    print(f"Mean: {np.mean(means):.1f}")
    for choice, count in choices.most_common():
        print(f"{count:5} folds chose {choice}")


if __name__ == "__main__":
    main()
