"""Exports models and compiles them in the background, in the order that they are asked for."""

import importlib.util
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from machine import KIT
from session import HERE, ROOT, Session, Skipped

DEMO = "digits"
SMALL = [DEMO, "small_unet", "small_gpt2", "small_tagger", "small_ranks"]
RANGED = [f"ranged_{name}" for name in ("images", "sentences", "sequences", "empty", "measured")]
SIGNAL = "ranged_signal"
TRAINED = [f"trained_{name}" for name in ("images", "sequences", "layers")]
OF_CODES = [f"narrow_{name}" for name in ("images", "integers", "large")]
OF_FLOATS, OF_HALVES = ["narrow_floats"], ["narrow_halves"]
PINNED, ONE_ROW = "narrow_pinned", "narrow_one_row"
CACHED = ["cache_grouped", "cache_spelled"]
QUANTIZED = {"resnet50_int8": "resnet50"}  # by ONNX Runtime, from a model of the zoo
# These come with their flags, and with the CPU back end's outputs.
OWN_EXPORTS = dict.fromkeys((*RANGED, SIGNAL), "export_ranged.py")
OWN_EXPORTS |= dict.fromkeys(TRAINED, "trainees.py")
OWN_EXPORTS |= dict.fromkeys((*OF_CODES, *OF_FLOATS, *OF_HALVES, PINNED, ONE_ROW), "quantized.py")
OWN_EXPORTS |= dict.fromkeys(CACHED, "decoders.py")
PUBLISHED = ["resnet18", "minilm", "silero_vad"]


@dataclass(frozen=True)
class Variant:
    name: str
    flags: str = ""
    tolerance: float = 5e-4  # of the relative L2 error
    environment: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Program:
    model: str
    path: Path
    data: Path
    variant: Variant


class Workshop:
    """A job waits only for jobs that were asked for before it, so the pool cannot deadlock."""

    def __init__(self, session: Session, arenac: Path, models: Path, scratch: Path, jobs: int):
        self.session, self.arenac, self.models, self.scratch = session, arenac, models, scratch
        self.target = ["--target", "cuda", *(["--emulate"] if session.is_emulated else [])]
        self.pool = ThreadPoolExecutor(jobs)
        self.exports: dict[str, Future[None]] = {}
        self.programs: dict[tuple[str, Variant], Future[Program]] = {}

    def paths(self, model: str) -> tuple[Path, Path]:
        if model == DEMO:
            return ROOT / "models/digits/model.onnx", ROOT / "models/digits/samples"
        folder = (KIT / "published" if model in PUBLISHED else self.models) / model
        return folder / "model.onnx", folder / "test_data_set_0"

    def python(self, script: Path, *arguments: object, **environment: str) -> str:
        if not importlib.util.find_spec("torch"):
            raise Skipped("PyTorch is not installed")
        return self.session.call(sys.executable, script, *arguments, seconds=300, **environment)

    def export_own(self, model: str) -> None:
        command = sys.executable, ROOT / "tests/cuda" / OWN_EXPORTS[model], self.models, model
        self.session.call(*command, ARENAC=str(self.arenac), PYTHONPATH=str(ROOT / "tests"))

    def export(self, model: str) -> None:
        if any(self.paths(model)[1].glob("output_0.*")):
            return
        if model in PUBLISHED:
            raise Skipped("./dev gpu-kit fetches the published models, and build-kit has none")
        if model in OWN_EXPORTS:
            self.export_own(model)
            return
        if model in QUANTIZED:
            self.exports[QUANTIZED[model]].result()
            folders = self.models / QUANTIZED[model], self.models / model
            self.python(HERE / "quantize.py", *folders, ARENAC=str(self.arenac))
            return
        script = HERE / "small.py" if model in SMALL else ROOT / "models/zoo.py"
        self.python(script, self.models, model, CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="2")

    def compile(self, model: str, variant: Variant, first: "Future[Program] | None") -> Program:
        self.exports[model].result()
        if first:  # it leaves most of the runtime's objects in the cache
            wait([first])
        file, data = self.paths(model)
        path = self.scratch / f"{model}-{variant.name}"
        own = file.with_name("flags").read_text().split() if model in OWN_EXPORTS else []
        flags = *self.target, *own, *variant.flags.split(), "--sample", data, "-o", path
        self.session.call(
            self.arenac, "compile", file, *flags, seconds=300, **dict(variant.environment)
        )
        return Program(model, path, data, variant)

    def order(self, model: str, variant: Variant) -> "Future[Program]":
        for needed in QUANTIZED.get(model, model), model:
            if needed not in self.exports:
                self.exports[needed] = self.pool.submit(self.export, needed)
        if (model, variant) not in self.programs:
            alike = (
                f for (_, v), f in self.programs.items() if v.environment == variant.environment
            )
            job = self.pool.submit(self.compile, model, variant, next(alike, None))
            self.programs[model, variant] = job
        return self.programs[model, variant]

    def finish(self) -> None:
        """Waits until the machine is quiet, unless its times mean nothing anyway."""
        if not self.session.is_emulated:
            wait(self.programs.values())
