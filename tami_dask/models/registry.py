"""Methods by name, and the model that each of them makes."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tami_dask.data.classes import spell
from tami_dask.data.errors import InputError
from tami_dask.methods.bamic import Bamic
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.discriminative_bags import DiscriminativeBags
from tami_dask.methods.isk import ISK
from tami_dask.methods.mifv import MiFV
from tami_dask.methods.mildm import MILDM
from tami_dask.methods.miles import MILES
from tami_dask.methods.min_max import MinMax
from tami_dask.methods.mivlad import MiVLAD
from tami_dask.methods.simple_mi import SimpleMI
from tami_dask.methods.tami import TAMI
from tami_dask.models.base import BagModel
from tami_dask.models.classifier import BagClassifier
from tami_dask.models.eldb import ELDB
from tami_dask.models.json_values import parameters_to_json
from tami_dask.models.selection.auto import Auto
from tami_dask.models.selection.search import Search
from tami_dask.models.svm_model import SVM_FIELDS, SVMModel
from tami_dask.models.witness.model import Witness
from tami_dask.store.digests import json_digest

METHODS: dict[str, type[BagEmbedding]] = {
    "tami": TAMI,
    "isk": ISK,
    "eldb": DiscriminativeBags,
    "simple-mi": SimpleMI,
    "min-max": MinMax,
    "bamic": Bamic,
    "mivlad": MiVLAD,
    "mifv": MiFV,
    "mildm": MILDM,
    "miles": MILES,
}
"""The embeddings."""
MODELS: dict[str, type[BagModel]] = {"eldb": ELDB, "witness": Witness, "auto": Auto}
"""Classifiers by themselves. Any other name is a `BagClassifier` of its embedding."""

SVM_PARAMETERS = (
    *SVM_FIELDS,
    "scale_instances",
    "class_weight",
    "positive",
    "threshold",
    "probability",
    "random_state",
)
"""The parameters that models share, and that ``--set`` knows as ``svm.NAME``."""
SEARCH_PARAMETERS = "budget", "n_folds"


def method_names() -> list[str]:
    return list(METHODS | MODELS)


def name_of(model: BagModel) -> str:
    if isinstance(model, Search):
        return name_of(model.model)
    part = model.new_method() if isinstance(model, BagClassifier) else model
    for name, known in (METHODS | MODELS).items():
        if type(part) is known:
            return name
    raise InputError(f"{type(part).__name__} is no registered method, so it cannot be saved.")


def assemble(name: str, of_method: Mapping[str, Any], of_svm: Mapping[str, Any]) -> BagModel:
    """The unfitted model of the method ``name``, with these parameters."""
    if name in MODELS:
        return MODELS[name](**of_method, **of_svm)
    return BagClassifier(METHODS[name](**of_method), **of_svm)


def parameters_of(model: BagModel) -> tuple[dict[str, Any], dict[str, Any]]:
    """As `assemble` takes them: the method's, and the SVM's."""
    given = model.get_params(deep=False)
    of_svm = {key: given.pop(key) for key in SVM_PARAMETERS if key in given}
    return model.new_method().get_params() if isinstance(model, BagClassifier) else given, of_svm


def _svm_parameters(model: BagModel) -> dict[str, Any]:
    """With those that were left to the method filled in."""
    return parameters_of(model)[1] | (asdict(model.svm) if isinstance(model, SVMModel) else {})


def settings_of(model: BagModel) -> dict[str, Any]:
    """Every setting, under its full key for ``--set``. One that is searched is a list."""
    if isinstance(model, Search):
        owners = _owners_in_search(model)
    else:
        owners = {name_of(model): parameters_of(model)[0], "svm": _svm_parameters(model)}
    return {f"{owner}.{key}": value for owner, own in owners.items() for key, value in own.items()}


def settings_digest(model: BagModel) -> str:
    settings = parameters_to_json(settings_of(model))
    # C=1 is the same setting as C=1.0.
    plain = {key: spell(v) if isinstance(v, int | float) else v for key, v in settings.items()}
    return json_digest([name_of(model), plain])


def _owners_in_search(search: Search) -> dict[str, dict[str, Any]]:
    of_method, of_svm = parameters_of(search.model)
    for key, values in search.grid.items():
        (of_svm if key in of_svm else of_method)[key.removeprefix("method__")] = list(values)
    own = {key: getattr(search, key) for key in SEARCH_PARAMETERS}
    return {name_of(search): of_method, "svm": of_svm, "search": own}
