"""Time a conversation in ONNX Runtime, and print each run's best milliseconds as a JSON list.

usage: decode_peer.py MODEL.onnx DATA_SETS THREADS PASSES
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import OrtValue

PAST, PRESENT = "past_key_values.", "present."


def input_names(model: Any) -> list[str]:
    return [entry.name for entry in model.graph.input if not entry.name.startswith(PAST)]


def converse(session: Any, turns: list[dict[str, Any]], head: int, capacity: int) -> list[float]:
    """With a capacity, the past and the present share one buffer, as in onnxruntime-genai."""
    cache = {
        entry.name: OrtValue.ortvalue_from_numpy(
            np.zeros((1, entry.shape[1], capacity, head), "f4")
        )
        for entry in session.get_inputs()
        if entry.name.startswith(PAST)
    }
    times = []
    for feeds in turns:
        binding = session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        for name, value in cache.items():
            binding.bind_ortvalue_input(name, value)
            if capacity:
                binding.bind_ortvalue_output(name.replace(PAST, PRESENT), value)
            else:
                binding.bind_output(name.replace(PAST, PRESENT))
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append((time.perf_counter() - start) * 1e3)
        if not capacity:
            cache = dict(zip(cache, binding.get_outputs()[1:]))
            outlived = binding  # noqa: F841, since it owns those values
    return times


def main(path: str, sets: Path, threads: int, passes: int) -> None:
    model = onnx.load(path, load_external_data=False)
    names, config = input_names(model), json.loads((sets / "sizes.json").read_text())
    shares = any(node.op_type == "GroupQueryAttention" for node in model.graph.node)
    del model
    folders = [sets / f"test_data_set_{k}" for k in range(config["runs"])]
    turns = [{n: np.load(f / f"input_{i}.npy") for i, n in enumerate(names)} for f in folders]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    capacity = config["capacity"] if shares else 0
    times = [converse(session, turns, config["head"], capacity) for _ in range(passes + 1)]
    print(json.dumps(np.min(times[1:], axis=0).tolist()))


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
