"""Measure training steps beside PyTorch on one thread, and print the table as Markdown.

Working memory is the resident peak less the weights and the optimizer's state. Each executable has
first given PyTorch's loss.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from contenders import Executable, call

ROOT = Path(__file__).resolve().parents[2]
NAMES = ["resnet50", "mobilenet_v2", "resnet18_last_layers", "unet"]
NAMES += ["bert", "gpt2", "lstm_tagger", "dlrm"]
MIB = 1 << 20

Figures = tuple[float, float]  # working bytes and milliseconds


def measure(name: str, folder: Path, options: argparse.Namespace) -> list[Figures]:
    """PyTorch's, and then arenac's under each limit."""
    script = Path(__file__).with_name("training_peer.py")
    batch = [options.batch] if options.batch else []
    peer = json.loads(
        call(sys.executable, "-B", script, name, folder, *batch).stdout.splitlines()[-1]
    )
    figures = [(peer["working_bytes"], peer["median_ms"])]
    for limit in options.limits:
        flags = [*peer["flags"], *limit.split()]
        plan = json.loads(
            call(options.arenac, "plan", folder / "model.onnx", "--json", *flags).stdout
        )
        ms, peak = Executable(options.arenac, folder, folder / "step", flags).time_runs(3)
        held = sum(plan[f"{part}_bytes"] for part in ("resident_weight", "trained", "optimizer"))
        figures.append((max(peak - held, plan["arena_bytes"]), ms))
    return figures


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-training", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"of {', '.join(NAMES)}")
    parser.add_argument("--batch", type=int, help="in place of each job's own")
    parser.add_argument(
        "--limit", action="append", dest="limits", help="such as --limit='--budget 1GiB'"
    )
    parser.add_argument("--arenac", default=os.environ.get("ARENAC", str(ROOT / "build/arenac")))
    options = parser.parse_args()
    options.limits = options.limits or ["", "--max-arena min"]
    os.environ["PYTHONPATH"] = str(ROOT / "models")

    titles = [f"`{limit}`" if limit else "Default" for limit in options.limits]
    columns = [cell for title in titles for cell in (f"{title}, MiB", "÷", "ms", "÷")]
    print_row("Job", "PyTorch, MiB", "ms", *columns)
    print_row("---", *["---:"] * (2 + len(columns)))
    ratios = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            (peer_bytes, peer_ms), *ours = measure(name, Path(folder), options)
        ratios.append([x for size, ms in ours for x in (size / peer_bytes, ms / peer_ms)])
        cells = [f"{peer_bytes / MIB:,.0f}", f"{peer_ms:,.0f}"]
        for size, ms in ours:
            cells += [f"{size / MIB:,.1f}", f"{size / peer_bytes:.3f}"]
            cells += [f"{ms:,.0f}", f"{ms / peer_ms:.2f}"]
        print_row(name, *cells)
    means = [f"**{statistics.geometric_mean(column):.3f}**" for column in zip(*ratios)]
    print_row("Geometric mean", "", "", *(cell for mean in means for cell in ("", mean)))


if __name__ == "__main__":
    main()
