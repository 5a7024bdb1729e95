#!/bin/sh
# Runs a test of the package with a Python that has its dependencies.
set -eu
[ -n "${ONNX_PYTHON:-}" ] || exec "$(dirname "$0")/../skip" "run ./dev test, or set ONNX_PYTHON"
exec "$ONNX_PYTHON" -B "$@"
