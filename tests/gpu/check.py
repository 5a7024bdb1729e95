"""Build arenac, check the CUDA back end on a GPU, and write what was found to one JSON file.

It needs no network. It goes on past a failure, and does the most telling checks first, in case time
runs out. The exit status is 1 if any check failed or was skipped.
"""

import argparse
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import machine
from session import ROOT, Facts, Session
from stages import Row, rows
from workshop import Workshop

Case = tuple[str, Row]  # a model, and what to check of it


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    stages = list(dict.fromkeys(row.stage for row in rows(False)))
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="of the models' names")
    add("--stages", nargs="+", choices=stages, default=stages, help="by default, all in this order")
    add("--emulate", action="store_true", help="use the emulator, and PyTorch on the CPU")
    add("--results", type=Path, default=Path("gpu-check.json"), help="default %(default)s")
    add("--models", type=Path, default=ROOT / "build/models", help="where exports are kept")
    add("--arenac", type=Path, default=os.getenv("ARENAC"), help="one to use, and not build")
    add("--seconds", type=float, default=530, help="skip what is left after so long (%(default)s)")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="exports or builds at once")
    options = parser.parse_args()
    try:
        wanted = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    chosen = (row for row in rows(options.emulate) if row.stage in options.stages)
    cases = [(model, row) for row in chosen for model in row.models if wanted.search(model)]
    if not cases:
        parser.error(f"no model of those stages matches '{options.only}'")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not options.results.parent.is_dir():
        parser.error(f"there is no folder {options.results.parent} for the results")
    return options, cases


def set_up(session: Session, shop: Workshop, must_build: bool) -> bool:
    def attempt(check: str, action: "partial[Facts]") -> bool:
        return session.attempt("machine", check, action)

    if not session.is_emulated:
        if not attempt("card", partial(machine.describe_card, session)):
            print("There is no GPU to check. --emulate tries the same on the CPU.")
            return False
        shop.target += ["--arch", "sm_" + session.checks[-1]["compute_cap"].replace(".", "")]
        attempt("cuDNN profile", partial(machine.dump_profile, session))
    if must_build and not attempt("build", partial(machine.build_arenac, session)):
        return False
    return attempt("tools", partial(machine.describe_tools, session, shop.arenac))


def check_case(shop: Workshop, model: str, row: Row) -> Facts:
    return row.check(shop, shop.order(model, row.variant).result())


def check_all(session: Session, shop: Workshop, cases: list[Case]) -> None:
    """One at a time, since a check sees the whole card's memory."""
    for model, row in cases:
        shop.order(model, row.variant)
    for model, row in cases:
        is_usual = row.variant.name in (row.stage, "default")
        title = row.stage if is_usual else f"{row.stage} {row.variant.name}"
        session.attempt(model, title, partial(check_case, shop, model, row))


def main() -> int:
    options, cases = parse_options()
    if options.emulate:
        print("Emulated on the CPU: no time here says anything about a GPU.")
    session = Session(options.results, options.seconds, options.emulate)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        arenac = options.arenac.resolve() if options.arenac else machine.BUILD / "arenac"
        shop = Workshop(session, arenac, options.models, Path(scratch), options.jobs)
        try:
            if set_up(session, shop, must_build=not options.arenac):
                check_all(session, shop, cases)
        finally:
            session.close()
            shop.pool.shutdown(cancel_futures=True)
    results = [check["result"] for check in session.checks]
    print(f"Wrote {options.results}")
    print(", ".join(f"{results.count(word)} {word}" for word in ("passed", "failed", "skipped")))
    return int(set(results) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
