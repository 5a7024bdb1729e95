"""Quantise an exported model to int8 with ONNX Runtime. The outputs are the CPU back end's.

usage: ARENAC=FILE quantize.py FROM_DIR TO_DIR
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization


class Sample(quantization.CalibrationDataReader):
    def __init__(self, data: Path) -> None:
        tensors = (onnx.load_tensor(file) for file in data.glob("input_*.pb"))
        self.feeds = iter([{tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}])

    def get_next(self) -> object:
        return next(self.feeds, None)


def fold_batch_norms(model: Path, folded: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def quantize(source: Path, folder: Path) -> None:
    sample, data = source / "test_data_set_0", folder / "test_data_set_0"
    model = folder / "model.onnx"
    shutil.copytree(sample, data, ignore=shutil.ignore_patterns("output_*"), dirs_exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folded, program = Path(scratch, "folded.onnx"), Path(scratch, "model")
        fold_batch_norms(source / "model.onnx", folded)
        quantization.quantize_static(folded, model, Sample(sample), per_channel=True)
        compiling = "compile", model, "--sample", data, "-o", program
        subprocess.run([os.environ["ARENAC"], *compiling], check=True)
        subprocess.run([program, "--data", data, "--output-dir", data], check=True)


if __name__ == "__main__":
    quantize(Path(sys.argv[1]), Path(sys.argv[2]))
