"""``info --plot``: a model to a picture of its decision graph."""

from typing import cast

from tami_dask.commands.files import FileOutput
from tami_dask.data.errors import InputError
from tami_dask.evaluation.decision_plot import DecisionGraph, decision_plot
from tami_dask.evaluation.figures import Format
from tami_dask.methods.tami import TAMI
from tami_dask.models.registry import load_model
from tami_dask.store.manifests import is_zarr, read_manifest
from tami_dask.store.places import place_of

_FORMATS: dict[str, Format] = {".png": "png", ".svg": "svg", ".pdf": "pdf"}


def plot_model(model_path: str, out: str, *, overwrite: bool) -> bool:
    """False if the file holds exactly this plot already."""
    output = FileOutput.at(
        out, option="--plot", suffixes=list(_FORMATS), inputs=[model_path], overwrite=overwrite
    )
    return output.write_bytes(decision_plot(_graph_of(model_path), _FORMATS[output.suffix]))


def _graph_of(model_path: str) -> DecisionGraph:
    path = place_of(model_path)
    if path.exists() and not is_zarr(path):
        raise InputError(
            f"--plot draws a TAMI model, but {model_path} is not a model. Make one with fit."
        )
    description = read_manifest(path, "model")["model"]
    if (name := description["method"]["name"]) != "tami":
        raise InputError(
            f"--plot draws TAMI's decision graph, but {model_path} uses the method {name!r}. "
            "Fit a model with --method tami."
        )
    tami = cast(TAMI, load_model(path).method_)
    if tami.decision_graph_ is None:
        raise InputError(
            f"{model_path} was fitted by an older tami-dask, which kept no decision graph. "
            "Fit it again, to another path or with --overwrite."
        )
    return DecisionGraph(
        tami.decision_graph_,
        tami.representative_ids_ or [None] * tami.representatives_.shape[0],
        n_bags=sum(description["class_counts"]),
        is_approximate=tami.selection_ == "approximate",
    )
