"""Hold one model in another runtime, and time it whenever asked.

usage: peer.py onnxruntime|openvino FOLDER THREADS

It first prints a JSON object with `first_ms`, from opening the file to the first result. Then each
line of standard input names a number of runs, and is answered with their `median_ms`, and with
`peak_bytes`: the process's resident peak so far, less Python and the imported libraries.
"""

import ctypes
import importlib
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

Feeds = dict[str, Any]
Run = Callable[[], object]


def load_onnxruntime(library: Any, model: Path, feeds: Feeds, threads: int) -> Run:
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = library.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def load_openvino(library: Any, model: Path, feeds: Feeds, threads: int) -> Run:
    core = library.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # its default is bfloat16 where the processor has it
        "INFERENCE_NUM_THREADS": threads,
        # Like the others it may use any logical processor, wherever the system puts it.
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)


LOADERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def status_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) * 1024


def restart_peak() -> int:
    """Return freed heap to the system, and start the high-water mark again from what is left."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return status_bytes("VmRSS")


def time_ms(run: Run) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e3


def serve(runtime: str, folder: Path, threads: int) -> None:
    # Neither then reports anything to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    library = importlib.import_module(runtime)
    tensors = map(onnx.load_tensor, sorted(folder.glob("test_data_set_0/input_*.pb")))
    feeds = {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}

    empty = restart_peak()
    start = time.perf_counter()
    run = LOADERS[runtime](library, folder / "model.onnx", feeds, threads)
    run()
    print(json.dumps({"first_ms": (time.perf_counter() - start) * 1e3}), flush=True)
    for line in sys.stdin:
        run()  # the caches hold the last runtime's data
        median = statistics.median(time_ms(run) for _ in range(int(line)))
        peak = status_bytes("VmHWM") - empty
        print(json.dumps({"median_ms": median, "peak_bytes": peak}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in LOADERS:
        sys.exit(__doc__)
    serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
