#!/usr/bin/env python3
"""Serves a compiled model with NVIDIA's Triton, on the loopback address.

    pip install nvidia-pytriton
    arenac compile model.onnx --emit lib --dim batch=1..32 -o lib
    serve.py lib --instances 2

Triton gathers requests into batches of up to the largest that the model was compiled for. Each
instance has one arena, and all share the weights, so the model's memory is known before it starts.
"""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import arenac
import numpy as np
from pytriton.model_config import DynamicBatcher, ModelConfig, QueuePolicy, Tensor
from pytriton.triton import Triton, TritonConfig

Arrays = dict[str, Any]

# PyTriton can fail only a whole batch. So that one request cannot fail its neighbours, a refusal is
# an answer with just this output, which is empty in any other.
ERROR = "error"
MOST_WAITING = 1024  # requests; more are refused, so that the queue cannot grow without end


class Instance:
    """One arena. Triton calls it with one batch of requests at a time, which agree in shape."""

    def __init__(self, session: arenac.Session) -> None:
        self.session = session
        self.outputs = [port.name for port in session.get_outputs()]
        self.requests = self.batches = 0

    def __call__(self, requests: Sequence[Mapping[str, Any]]) -> list[Arrays]:
        self.requests += len(requests)
        self.batches += 1
        return self.answer_or_refuse(requests)

    def answer_or_refuse(self, requests: Sequence[Mapping[str, Any]]) -> list[Arrays]:
        """A batch that fails is halved until the bad requests stand alone."""
        try:
            return self.answer(requests)
        except arenac.InputError as error:
            if len(requests) == 1:
                return [{ERROR: messages(str(error), rows_of(requests[0]))}]
        half = len(requests) // 2
        return self.answer_or_refuse(requests[:half]) + self.answer_or_refuse(requests[half:])

    def answer(self, requests: Sequence[Mapping[str, Any]]) -> list[Arrays]:
        feeds = {}
        for port in self.session.get_inputs():
            joined = np.concatenate([request[port.name] for request in requests])
            feeds[port.name] = joined if len(port.shape) > 1 else joined[:, 0]
        outputs = (y if y.ndim > 1 else y[:, None] for y in self.session.run(None, feeds))
        rows = [rows_of(request) for request in requests]
        parts = zip(*(np.split(y, np.cumsum(rows)[:-1]) for y in outputs))
        return [
            {**dict(zip(self.outputs, arrays)), ERROR: messages("", count)}
            for arrays, count in zip(parts, rows)
        ]


def rows_of(request: Mapping[str, Any]) -> int:
    return len(next(iter(request.values())))


def messages(text: str, rows: int) -> Any:
    return np.full((rows, 1), text.encode(), object)


def tensor_for(port: arenac.Port) -> Tensor:
    """Triton leaves out the batch, and wants at least one other axis."""
    shape = tuple(size if isinstance(size, int) else -1 for size in port.shape[1:])
    return Tensor(name=port.name, dtype=port.dtype.type, shape=shape or (1,))


def largest_batch(session: arenac.Session) -> int:
    ports = session.get_inputs() + session.get_outputs()
    leading = {str(port.shape[0]) if port.shape else "" for port in ports}
    least, largest = session.dims.get(leading.pop(), (0, 0))
    if leading or least > 1 or largest < 1:
        raise arenac.OptionError(
            "every input and output must start with one dimension that varies from 1, "
            f"as after --dim batch=1..32, but the model is {session}"
        )
    if session.state_bytes:
        raise arenac.OptionError("the model has a state, which requests would share")
    if any(port.name == ERROR for port in ports):
        raise arenac.OptionError(f"the model has a tensor called '{ERROR}', as the refusals are")
    return largest


def serve(session: arenac.Session, name: str, instances: int, http: int, grpc: int) -> None:
    """Returns once the process is interrupted or terminated."""
    # PyTriton runs its own build of Python on this one's standard library, and their versions of
    # multiprocessing may not fit. Without its store in shared memory, tensors go through a socket.
    os.environ.setdefault("PYTRITON_NO_TENSORSTORE", "1")
    batcher = DynamicBatcher(
        max_queue_delay_microseconds=200,
        default_queue_policy=QueuePolicy(max_queue_size=MOST_WAITING),
    )
    model = ModelConfig(max_batch_size=largest_batch(session), batcher=batcher)
    server = TritonConfig(
        http_address="127.0.0.1",
        http_port=http,
        grpc_address="127.0.0.1",
        grpc_port=grpc,
        allow_metrics=False,
    )
    workers = [Instance(session), *(Instance(session.clone()) for _ in range(instances - 1))]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Triton is stopped in order
    with contextlib.suppress(KeyboardInterrupt), Triton(config=server) as triton:
        triton.bind(
            model_name=name,
            infer_func=workers,
            inputs=[tensor_for(port) for port in session.get_inputs()],
            outputs=[*map(tensor_for, session.get_outputs()), Tensor((1,), bytes, ERROR)],
            config=model,
        )
        print(f"Serving '{name}' in {instances} arenas of {session.arena_bytes} bytes", flush=True)
        triton.serve()
    for worker in workers:
        print(f"An instance took {worker.requests} requests in {worker.batches} batches.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", help="of `arenac compile --emit lib`, or of save_library")
    parser.add_argument("--name", default="model", help="by which clients ask for it")
    parser.add_argument("--instances", type=int, default=1, help="how many batches run at once")
    parser.add_argument("--http-port", type=int, default=8000)
    parser.add_argument("--grpc-port", type=int, default=8001)
    given = parser.parse_args()
    if given.instances < 1:
        parser.error("--instances takes a count of at least 1")
    try:
        session = arenac.load(given.folder)
        serve(session, given.name, given.instances, given.http_port, given.grpc_port)
    except arenac.Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
