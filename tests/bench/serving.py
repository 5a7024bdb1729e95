"""Drives examples/triton with tritonclient on the loopback address, and follows its memory.

Every answer is held against NumPy's. One request in ten is bad, and must be refused without harm to
those in its batch. The run fails if the server's memory grows after the first fifth of them.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import arenac
import numpy as np
import onnx
import onnx.parser
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

SERVE = Path(__file__).resolve().parents[2] / "examples/triton/serve.py"
WORDS, WIDTH, HIDDEN, CLASSES, BATCH, LENGTH = 8000, 128, 512, 10, 32, 64
CLIENTS, STAGES = 16, 10
MOST_GROWTH = 0.02
FAULTS = {  # and the words that the refusal must have
    "token": "index",
    "length": "outside its range",
    "batch": "batch-size must be",
    "type": "data-type",
    "name": "unexpected inference input",
}


def make_weights() -> dict[str, Any]:
    random = np.random.default_rng(0)
    shapes = {"table": (WORDS, WIDTH), "up": (WIDTH, HIDDEN), "head": (HIDDEN, CLASSES)}
    return {name: random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}


WEIGHTS = make_weights()


def text_classifier() -> Any:
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        classifier (int64[batch, length] ids) => (float[batch, {CLASSES}] scores) {{
            words = Gather(table, ids)
            wide = MatMul(words, up)
            active = Relu(wide)
            text = ReduceMean<axes = [1], keepdims = 0>(active)
            scores = MatMul(text, head) }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in WEIGHTS.items())
    return model


ACTIVE = np.maximum(WEIGHTS["table"] @ WEIGHTS["up"], 0) @ WEIGHTS["head"]  # by word


def draw(random: Any, fault: str | None) -> tuple[str, Any]:
    """Few lengths, since only requests of one length share a batch."""
    rows = BATCH + 1 if fault == "batch" else random.choice([1, 1, 1, 4])
    length = LENGTH + 1 if fault == "length" else random.choice([8, 8, 8, LENGTH])
    ids = random.integers(WORDS, size=(rows, length))
    if fault == "token":
        ids[-1, -1] = WORDS
    return "words" if fault == "name" else "ids", ids.astype(np.int32) if fault == "type" else ids


def ask(protocol: Any, client: Any, name: str, ids: Any) -> Any:
    """The scores, or the refusal's message."""
    tensor = protocol.InferInput(name, list(ids.shape), np_to_triton_dtype(ids.dtype))
    tensor.set_data_from_numpy(ids)
    try:
        answer = client.infer("model", [tensor])
    except InferenceServerException as error:
        return str(error)
    return answer.as_numpy("error").item(0).decode() or answer.as_numpy("scores")


def drive(protocol: Any, port: int, seed: int, requests: int) -> collections.Counter[str]:
    random, counts = np.random.default_rng(seed), collections.Counter[str]()
    with protocol.InferenceServerClient(f"127.0.0.1:{port}") as client:
        for _ in range(requests):
            fault = str(random.choice(list(FAULTS))) if random.random() < 0.1 else None
            name, ids = draw(random, fault)
            answer = ask(protocol, client, name, ids)
            if fault:
                is_right = isinstance(answer, str) and FAULTS[fault] in answer
            else:
                expected = ACTIVE[ids].mean(1)
                is_right = not isinstance(answer, str) and np.allclose(answer, expected, 1e-3, 1e-4)
            if not is_right:
                raise AssertionError(f"a request with the fault {fault} got: {answer}")
            counts["bad" if fault else "good"] += 1
    return counts


def family(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError):  # a thread that has ended
            for child in children.read_text().split():
                yield from family(int(child))


def mebibytes(pid: int) -> float:
    """Its proportional share of resident pages, so that the shares of several add up."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def serving(folder: str, instances: int, http: int, grpc: int) -> Iterator[int]:
    flags = f"--instances={instances}", f"--http-port={http}", f"--grpc-port={grpc}"
    log = Path(folder, "server.log")
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, SERVE, folder, *flags],
            stdout=output,
            stderr=output,
            env={**os.environ, "PYTRITON_HOME": folder},
        )
    try:
        deadline = time.monotonic() + 120
        while "Serving" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield server.pid
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait()
    print(
        *(line for line in log.read_text().splitlines() if line.startswith("An instance")), sep="\n"
    )


def follow(pid: int, http: int, grpc: int, requests: int) -> list[float]:
    """Prints a row after each stage, and returns the memory of all the processes then."""
    ways = [(tritonclient.http, http), (tritonclient.grpc, grpc)] * (CLIENTS // 2)
    share, counts = -(-requests // (STAGES * CLIENTS)), collections.Counter[str]()
    print("| Requests | Bad ones | The model's process, MiB | With Triton's, MiB |")
    print("| ---: | ---: | ---: | ---: |")
    totals, started = [], time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        for stage in range(STAGES):
            seeds = range(stage * CLIENTS, (stage + 1) * CLIENTS)
            for job in [pool.submit(drive, *way, seed, share) for way, seed in zip(ways, seeds)]:
                counts += job.result()
            totals.append(sum(map(mebibytes, family(pid))))
            row = (
                f"{counts.total():,} | {counts['bad']:,} | {mebibytes(pid):.1f} | {totals[-1]:.1f}"
            )
            print(f"| {row} |", flush=True)
    print(f"\n{counts.total() / (time.monotonic() - started):.0f} requests a second.")
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--instances", type=int, default=2)
    given = parser.parse_args()
    http, grpc = free_ports(2)
    with tempfile.TemporaryDirectory() as folder:
        dims = {"batch": (1, BATCH), "length": (1, LENGTH)}
        with arenac.compile(text_classifier(), dims=dims, cache_dir=folder) as session:
            session.save_library(folder)
            print(f"{given.instances} arenas of {session.arena_bytes:,} bytes.\n")
        with serving(folder, given.instances, http, grpc) as pid:
            totals = follow(pid, http, grpc, given.requests)
    settled = totals[STAGES // 5 - 1]
    growth = max(totals[STAGES // 5 :]) / settled - 1
    print(f"Memory grew by {growth:.1%} after the first fifth; the limit is {MOST_GROWTH:.0%}.")
    return 1 if growth > MOST_GROWTH else 0


if __name__ == "__main__":
    sys.exit(main())
