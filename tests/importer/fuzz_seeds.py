"""Write a corpus for fuzz-import from ONNX's backend tests.

usage: fuzz_seeds.py DATA_FOLDER CORPUS_FOLDER

Each model goes in as it is, and again with its inputs as weights, so that operators get past the
values that decide their shapes and the evaluator folds them.
"""

import sys
from pathlib import Path

import onnx

LARGEST_SEED = 16384


def with_inputs_as_weights(path, first):
    model = onnx.load(str(path))
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    for i, value in enumerate(inputs):
        if i >= first and value.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(str(path.parent / f"test_data_set_0/input_{i}.pb"))
            tensor.name = value.name
            model.graph.initializer.append(tensor)
    return model.SerializeToString()


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    data, corpus = map(Path, sys.argv[1:])
    corpus.mkdir(parents=True, exist_ok=True)
    for path in sorted(data.glob("*/*/model.onnx")):
        seeds = {path.read_bytes(), *(with_inputs_as_weights(path, first) for first in (0, 1))}
        for i, seed in enumerate(sorted(seeds)):
            if len(seed) <= LARGEST_SEED:
                (corpus / f"{path.parent.name}_{i}").write_bytes(seed)


if __name__ == "__main__":
    main()
