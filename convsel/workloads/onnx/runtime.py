"""ONNX Runtime, for the shapes that ONNX's own inference cannot know."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from convsel.errors import ArgumentError
from convsel.workloads.onnx.sizes import free_inputs
from convsel.workloads.onnx.values import Array

Shapes = tuple[tuple[int, ...], ...]

_FATAL_ONLY = 4
_KERNEL_EVENT = "_kernel_time"


def open_session(model: Any, folder: Path | None = None, profile: Path | None = None) -> Any:
    """A quiet session that runs the nodes as they are. `folder` has the external data."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    # Weights that are packed ahead are left out of the profile.
    options.add_session_config_entry("session.disable_prepacking", "1")
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    else:
        options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def named_samples(graph: Any, samples: Mapping[str, Array], path: Path) -> dict[str, Array]:
    """A sample for each input, in its type."""
    inputs = free_inputs(graph)
    only = next(iter(inputs)) if len(inputs) == 1 else ""
    found = {name or only: array for name, array in samples.items()}
    if found.keys() != inputs.keys():
        wanted = " ".join(f"--sample {name}=FILE.npy" for name in inputs)
        raise ArgumentError(f"{path} needs one sample for each of its inputs: {wanted}")
    for name, array in found.items():
        if kind := inputs[name].type.tensor_type.elem_type:
            dtype = helper.tensor_dtype_to_np_dtype(kind)
            if not np.can_cast(array.dtype, dtype, "same_kind"):
                raise ArgumentError(f"the sample of {name!r} is {array.dtype}, not {dtype}")
            found[name] = array.astype(dtype)
    return found


def observe(model: Any, samples: Mapping[str, Array], path: Path) -> dict[str, Counter[Shapes]]:
    """Run a model once. For each node that ran, by name: its operands' shapes, and how often.

    They come from the profile, which unlike added outputs also sees into branches and loops.
    """
    with tempfile.TemporaryDirectory() as folder:
        try:
            session = open_session(model, path.resolve().parent, Path(folder, "profile"))
            try:
                session.run(None, dict(samples))
            finally:
                profile = Path(session.end_profiling())
        except ImportError:
            raise ArgumentError(
                "--sample needs the onnx extra: pip install 'convsel[onnx]'"
            ) from None
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            raise ArgumentError(f"{path} does not run on the sample: {error}") from None
        events = json.loads(profile.read_bytes())
    seen = defaultdict[str, Counter[Shapes]](Counter)
    for event in events:
        if event["name"].endswith(_KERNEL_EVENT):
            operands = event["args"].get("input_type_shape", [])
            shapes = tuple(tuple(shape) for each in operands for shape in each.values())
            seen[event["name"].removesuffix(_KERNEL_EVENT)][shapes] += 1
    return dict(seen)
