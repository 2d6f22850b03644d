"""The one engine behind every front end. A front end translates its input, and calls this.

Compiling chooses variants, builds their programs and gives an executable, which threads may share:

- `compile_problem` takes one convolution. Its packed weights are an object of their own.
- `compile_graph` takes a fused graph, and packs its weights. Equal ones are shared.
- `compile_plan` takes a plan that has no weights.
- `engine.arrays` takes a `Correlation`, which is what SciPy's functions become.

Each executable has `run`, for arrays, and `run_at`, for bare addresses and a stream. CONVSEL_CHECK,
tuning records, the slicing of long launches and the retry after a failed build hold for them all.
`cached` and `memoize` keep executables in the one cache.

Front ends import no runtime, so the names that they need of devices and tensors are here too.
"""

from convsel.engine.checking import is_checking
from convsel.engine.devices import is_cuda, stream_of_run
from convsel.engine.graphs import GraphExecutable, compile_graph
from convsel.engine.plans import BoundExecutable, compile_plan
from convsel.engine.problems import (
    ProblemExecutable,
    build_together,
    check_bias_range,
    choose,
    compile_problem,
    job_for_norm_sums,
    plan_with_norm_sums,
)
from convsel.engine.trace import Stage, Trace, trace
from convsel.methods.common.norms import STATISTICS, NormSums
from convsel.runtime.cache import Cache, cached, clear_cache, memoize
from convsel.runtime.cuda.array import CudaArray
from convsel.runtime.cuda.graphs import keeping_captured
from convsel.runtime.cuda.streams import on_stream
from convsel.runtime.device import NUMPY, Device, claim_process
from convsel.runtime.executable import Allocator, PackedWeights
from convsel.runtime.host import aligned, native_contiguous
from convsel.runtime.lookup import DeviceLike, cuda_device, find_device
from convsel.runtime.pipeline import Pipeline
from convsel.runtime.tensors.arrays import AnyArray, DeviceArray, to_host
from convsel.runtime.tensors.operands import (
    Operand,
    array_of,
    cuda_device_of,
    data_of,
    device_for,
    new_output,
    writable_array_of,
)
from convsel.runtime.tensors.tensor import Tensor, array_on, needs_event, resident_array, tensor_key
from convsel.runtime.tensors.view import (
    TensorView,
    as_operand,
    as_operands,
    in_layout,
    mark_written,
    original_of,
    unwrap,
)
from convsel.runtime.threads import get_num_threads

__all__ = [
    "NUMPY",
    "STATISTICS",
    "Allocator",
    "AnyArray",
    "BoundExecutable",
    "Cache",
    "CudaArray",
    "Device",
    "DeviceArray",
    "DeviceLike",
    "GraphExecutable",
    "NormSums",
    "Operand",
    "PackedWeights",
    "Pipeline",
    "ProblemExecutable",
    "Stage",
    "Tensor",
    "TensorView",
    "Trace",
    "aligned",
    "array_of",
    "array_on",
    "as_operand",
    "as_operands",
    "build_together",
    "cached",
    "check_bias_range",
    "choose",
    "claim_process",
    "clear_cache",
    "compile_graph",
    "compile_plan",
    "compile_problem",
    "cuda_device",
    "cuda_device_of",
    "data_of",
    "device_for",
    "find_device",
    "get_num_threads",
    "in_layout",
    "is_checking",
    "is_cuda",
    "job_for_norm_sums",
    "keeping_captured",
    "mark_written",
    "memoize",
    "native_contiguous",
    "needs_event",
    "new_output",
    "on_stream",
    "original_of",
    "plan_with_norm_sums",
    "resident_array",
    "stream_of_run",
    "tensor_key",
    "to_host",
    "trace",
    "unwrap",
    "writable_array_of",
]
