"""What the machine has, and an arenac built on it with no network."""

import shutil
import sys
from pathlib import Path

from session import HERE, ROOT, Facts, Failed, Session

KIT = ROOT / "build-kit"
BUILD = ROOT / "build-gpu"


def build_arenac(session: Session) -> Facts:
    """From the libraries of the kit if there is one, or else from those that are installed."""
    kit = KIT if (KIT / "onnx.pb-c.c").exists() else ""
    again = ["--reconfigure"] if (BUILD / "build.ninja").exists() else []
    options = f"-Dkit={kit}", "-Dtests=disabled", "-Doptimization=1", "-Ddebug=false"
    try:
        session.call("meson", "setup", *again, BUILD, ROOT, *options)
    except Failed as error:
        if kit:
            raise
        advice = "run ./dev gpu-kit where there is a network, and bring build-kit with the checkout"
        raise Failed(f"{error}\narenac cannot be built here: {advice}") from None
    session.call("ninja", "-C", BUILD, "arenac")
    return {"kit": str(kit)}


def describe_tools(session: Session, arenac: Path) -> Facts:
    version, nvcc = session.call(arenac, "--version"), shutil.which("nvcc")
    return {
        "arenac": version.strip(),
        "nvcc": nvcc and session.call(nvcc, "--version").strip().splitlines()[-1],
        "cudnn_home": session.environment.get("CUDNN_HOME"),
    }


def describe_card(session: Session) -> Facts:
    fields = ["name", "compute_cap", "driver_version", "memory.total", "memory.used"]
    reply = session.call("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader")
    return dict(zip(fields, reply.splitlines()[0].split(", ")))


def dump_profile(session: Session) -> Facts:
    home = session.environment.get("CUDNN_HOME")
    library = next(Path(home).glob("lib*/libcudnn.so.9"), None) if home else None
    script = HERE / "card_profile.py"
    return {"profile": session.call(sys.executable, script, library or "libcudnn.so.9").strip()}


def toolkit_program(name: str) -> Path:
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")
    return Path(shutil.which(name) or nvcc.resolve().parent / name)
