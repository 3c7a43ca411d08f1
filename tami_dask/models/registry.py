"""Methods by name, and models built from ``--method`` and ``--set``."""

from collections.abc import Mapping
from typing import Any

from tami_dask.checks import check_choice
from tami_dask.errors import InputError, did_you_mean
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.tami import TAMI
from tami_dask.models.classifier import BagClassifier

METHODS: dict[str, type[BagEmbedding]] = {"tami": TAMI}
SVM = "svm"


def name_of(method: BagEmbedding) -> str:
    for name, method_class in METHODS.items():
        if type(method) is method_class:
            return name
    raise InputError(f"{type(method).__name__} is no registered method, so it cannot be saved.")


def svm_parameters(model: BagClassifier) -> dict[str, Any]:
    return {key: value for key, value in model.get_params(deep=False).items() if key != "method"}


def build_model(method_name: str, settings: Mapping[str, Any], seed: int) -> BagClassifier:
    """``settings`` are keyed by a parameter's name, bare or as in ``tami.mu`` and ``svm.C``."""
    check_choice("--method", method_name, list(METHODS))
    method = METHODS[method_name]()
    model = BagClassifier(method, random_state=seed)
    owners = {f"{method_name}.{name}": method for name in method.get_params()}
    owners |= {f"{SVM}.{name}": model for name in svm_parameters(model)}
    already_set = set()
    for key, value in settings.items():
        qualified = _qualify(key, list(owners))
        if qualified in already_set:
            raise InputError(f"--set gives {qualified} twice. Give it once.")
        already_set.add(qualified)
        owners[qualified].set_params(**{_bare(qualified): value})
    model.check_parameters()
    return model


def _qualify(key: str, known: list[str]) -> str:
    matches = [qualified for qualified in known if key in (qualified, _bare(qualified))]
    if len(matches) > 1:
        raise InputError(f"--set {key} is ambiguous. Write {' or '.join(matches)}.")
    if not matches:
        suggestion = did_you_mean(key, [*known, *map(_bare, known)])
        raise InputError(f"--set {key}: unknown key.{suggestion} The keys are {', '.join(known)}.")
    return matches[0]


def _bare(qualified: str) -> str:
    return qualified.partition(".")[2]
