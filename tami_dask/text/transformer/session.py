"""Sessions of ONNX Runtime, on one thread of the CPU."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from tami_dask.data.bags import Array


def import_runtime() -> ModuleType:
    # Its official builds report their use to Microsoft, unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def start_session(model: bytes, weights: Mapping[str, Array]) -> Any:
    """``weights`` are those that the model leaves out. They must outlive the session."""
    runtime = import_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask supplies the rest.
    options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
    options.log_severity_level = 4  # Failures are raised, so they need not be printed too.
    values = [runtime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
    if values:
        options.add_external_initializers(list(weights), values)
    return runtime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
