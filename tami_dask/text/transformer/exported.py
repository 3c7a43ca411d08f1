"""A transformer of any architecture that comes as an ONNX file."""

from pathlib import Path

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.text.transformer.session import start_session

_INTEGERS = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


class Exported:
    def __init__(self, path: Path) -> None:
        model = path.read_bytes()
        # Dynamic quantisation takes its scale from the whole batch, so texts would sway each other.
        self.takes_batches = b"DynamicQuantize" not in model
        self._session = start_session(model, {})
        outputs = [output.name for output in self._session.get_outputs()]
        known = [name for name in outputs if name in ("last_hidden_state", "token_embeddings")]
        self._output = (known or outputs)[0]
        if self._output == "logits":
            raise ValueError(f"{path.name} gives a task's logits, not token vectors")

    def __call__(self, ids: Array) -> Array:
        """A vector for each token of some texts of equal length."""
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape)[1],
        }
        inputs = {
            wanted.name: offered[wanted.name].astype(_INTEGERS[wanted.type])
            for wanted in self._session.get_inputs()
            if wanted.name in offered
        }
        tokens = self._session.run([self._output], inputs)[0]
        if tokens.shape[:-1] != ids.shape:
            raise ValueError(f"its output {self._output!r} is not a vector for each token")
        return tokens
