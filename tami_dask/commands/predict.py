"""``predict``: a model and data to a table of predictions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tami_dask.commands.base import TableStep
from tami_dask.data.errors import inform

if TYPE_CHECKING:
    from tami_dask.commands.tables import Block
    from tami_dask.commands.workspace import Workspace
    from tami_dask.models.calibration import Calibration


@dataclass(kw_only=True)
class Predict(TableStep):
    """Label bags with a model.

    Gives a row for each bag: bag, prediction, score, and probabilities if the model has them.
    """

    def run(self, workspace: Workspace) -> bool:
        import numpy as np

        from tami_dask.data.classes import spell_all
        from tami_dask.engine.corpus import Corpus
        from tami_dask.models.metrics import decide

        model = workspace.load_model(self.model)
        store, engine = workspace.open(self.datasets[0], model.method_.schema_)
        engine = engine.resuming("prediction", workspace.input_digests)
        scored = model.score_blocks(Corpus.of_store(store), engine, self.data)
        class_names = spell_all(model.class_order_)
        positive = model.positive_code_
        if model.calibration_ is not None:
            inform(_remark(model.calibration_, class_names.tolist(), positive))

        def blocks() -> Iterator[Block]:
            for ids, scores in scored:
                codes, score = decide(scores)
                block = {"bag": ids, "prediction": class_names[codes], "score": score}
                if model.calibration_ is not None:
                    probabilities = model.calibration_.probabilities(scores)
                    block["probability"] = probabilities[np.arange(len(codes)), codes]
                    if positive is not None:
                        block[f"probability_{class_names[positive]}"] = probabilities[:, positive]
                yield block

        return self.table().write(blocks())


def _remark(calibration: Calibration, class_names: list[str], positive: int | None) -> str:
    """Why a predicted class need not be the most probable one."""
    import numpy as np

    remark = "The column probability is the predicted class's."
    if positive is None:
        return f"{remark} Predictions follow the scores, so another class may be more probable."
    at_cut = calibration.probabilities(np.zeros((1, 1)))[0, positive]
    return (
        f"{remark} The model's cut lies where {class_names[positive]!r} has a probability of "
        f"{at_cut:.3f}: from there on it is predicted."
    )
