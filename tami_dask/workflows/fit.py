"""``fit``: data to a saved model."""

from importlib.metadata import version
from typing import Any

from tami_dask.classes import spell
from tami_dask.models.classifier import BagClassifier
from tami_dask.models.json_values import parameters_to_json
from tami_dask.models.saving import write_into
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import local_path
from tami_dask.store.publishing import Destination
from tami_dask.workflows.runs import Data, Run


def fit(model: BagClassifier, data: Data, out: str, run: Run, *, overwrite: bool = False) -> bool:
    """False if the model was there already."""
    destination = Destination(local_path(out), "model", overwrite)
    destination.check()
    with run.on(data, destination.path) as workspace:
        origin = json_digest([workspace.store.digest, _settings(model), version("tami-dask")])
        if destination.holds(origin):
            return False
        model.learn(workspace.corpus, workspace.engine)
        with destination.draft() as draft:
            write_into(draft, model, origin)
    return True


def _settings(model: BagClassifier) -> dict[str, Any]:
    settings = parameters_to_json({**model.get_params(), "method": type(model.method).__name__})
    # C=1 is the same setting as C=1.0.
    return {key: spell(v) if isinstance(v, int | float) else v for key, v in settings.items()}
