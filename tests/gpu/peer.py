"""Measure PyTorch on one benchmark model, and print one JSON object.

usage: PYTHONPATH=models peer.py NAME cuda|cpu

For each precision: the median time of an eager run and of a replayed CUDA graph, each with a wait
for the device as in arenac's --bench, and the most that PyTorch's allocator held.
"""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import zoo


def median_ms(run: Callable[[], object], is_cuda: bool) -> float:
    times = []
    for _ in range(23 if is_cuda else 4):
        start = time.perf_counter()
        run()
        if is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]) * 1e3


def captured(run: Callable[[], object]) -> Callable[[], object]:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()  # the libraries set up each stream on its first use, which a capture forbids
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


def measure(case: zoo.Case, device: str, precision: str) -> dict[str, Any]:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "fp16" else torch.float32
    module = case.module.to(device, dtype)
    for name, value in list(vars(module).items()):
        if isinstance(value, torch.Tensor):  # neither a parameter nor a buffer, so left behind
            setattr(module, name, value.to(device))
    inputs = [x.to(device, dtype if x.is_floating_point() else None) for x in case.inputs.values()]
    if device == "cpu":
        return {"eager_ms": median_ms(lambda: module(*inputs), False)}

    facts: dict[str, Any] = {"eager_ms": median_ms(lambda: module(*inputs), True)}
    torch.cuda.reset_peak_memory_stats()  # leaves out the search for algorithms
    module(*inputs)
    facts["peak_allocated_bytes"] = torch.cuda.max_memory_allocated()
    try:
        facts["graph_ms"] = median_ms(captured(lambda: module(*inputs)), True)
    except RuntimeError as error:
        facts["graph_error"] = str(error)
    return facts


def main(name: str, device: str) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    case = zoo.CASES[name]()
    case.module.eval()
    facts: dict[str, Any] = {"torch": torch.__version__, "device": device, "precisions": {}}
    for precision in ("fp32", "tf32", "fp16") if device == "cuda" else ("fp32",):
        try:
            facts["precisions"][precision] = measure(case, device, precision)
        except RuntimeError as error:  # a failed capture can spoil the context for what follows
            if not facts["precisions"]:
                raise
            facts[f"{precision}_error"] = str(error)
    print(json.dumps(facts))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
