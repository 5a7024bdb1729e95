"""Reads the digits with the installed package. Usage: use_package.py DIGITS_FOLDER CACHE_FOLDER"""

import sys
from importlib import resources
from pathlib import Path

import arenac
import numpy as np

digits, cache = map(Path, sys.argv[1:])
assert Path(arenac.__file__).is_relative_to(sys.prefix)
assert (resources.files("arenac") / "py.typed").is_file()
session = arenac.compile(digits / "model.onnx", budget="128KiB", cache_dir=cache)
(read,) = session.run(["digits"], {"images": np.load(digits / "samples/input_0.npy")})
np.testing.assert_array_equal(read, np.load(digits / "samples/output_0.npy"))
