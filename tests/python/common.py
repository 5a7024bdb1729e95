"""The models that the package's tests share, and a cache of their own."""

import tempfile
from pathlib import Path

import arenac
import numpy as np
import onnx.parser
import support
from onnx import numpy_helper

DIGITS = Path(__file__).resolve().parents[2] / "models/digits"
IMAGES = np.load(DIGITS / "samples/input_0.npy")
LABELS = np.load(DIGITS / "samples/output_0.npy")
WEIGHTS = support.random(8, 4)


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def linear(weights=WEIGHTS):
    text = "g (float[batch, 8] x) => (float[batch, 4] y, float[batch, 4] z) "
    return parse(text + "{ y = MatMul(x, w) z = Relu(y) }", w=weights)


class Foreign:
    """An array of some other library, which has only the DLPack protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


class Case(support.Case):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.cache = Path(folder.name)

    def session(self, *arguments, **options):
        session = arenac.compile(*arguments, **{"cache_dir": self.cache, **options})
        self.addCleanup(session.close)
        return session
