"""``predict``: a model and data to a table of predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tami_dask.commands.runs import Run
from tami_dask.commands.steps import DataStep
from tami_dask.commands.tables import Block, TableOutput
from tami_dask.data.classes import spell_all
from tami_dask.data.errors import inform
from tami_dask.engine.corpus import Corpus
from tami_dask.models.calibration import Calibration
from tami_dask.models.metrics import decide


@dataclass(frozen=True)
class Predict(DataStep):
    command = "predict"

    model: str
    raw: bool = False

    @property
    def inputs(self) -> list[str]:
        return [self.model, *super().inputs]

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"raw": True} if self.raw else {})

    def check(self) -> None:
        self._output()

    def carry_out(self, run: Run) -> bool:
        model = run.load_model(self.model)
        store, engine = run.open(self.data, model.method_.schema_)
        engine = engine.resuming("prediction", run.input_digests)
        scored = model.score_blocks(Corpus.of_store(store), engine, self.data.name)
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

        return self._output().write(blocks())

    def _output(self) -> TableOutput:
        inputs = self.data.all_locations
        return TableOutput.at(self.out, inputs=inputs, overwrite=self.overwrite, raw=self.raw)


def _remark(calibration: Calibration, class_names: list[str], positive: int | None) -> str:
    """Why a predicted class need not be the most probable one."""
    remark = "The column probability is the predicted class's."
    if positive is None:
        return f"{remark} Predictions follow the scores, so another class may be more probable."
    at_cut = calibration.probabilities(np.zeros((1, 1)))[0, positive]
    return (
        f"{remark} The model's cut lies where {class_names[positive]!r} has a probability of "
        f"{at_cut:.3f}: from there on it is predicted."
    )
