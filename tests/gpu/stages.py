"""The checks, most telling first. A new capability adds a function, and a row to `rows`."""

import json
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from machine import KIT, toolkit_program
from session import HERE, ROOT, Facts, require
from workshop import (
    CACHED,
    DEMO,
    OF_CODES,
    OF_FLOATS,
    OF_HALVES,
    ONE_ROW,
    PINNED,
    PUBLISHED,
    QUANTIZED,
    RANGED,
    SIGNAL,
    SMALL,
    TRAINED,
    Program,
    Variant,
    Workshop,
)

CHIEF = ["resnet50", "lstm_tagger", "bert"]  # a CNN, an LSTM and a transformer
OTHERS = [
    *("mobilenet_v2", "efficientnet_b0", "densenet121", "inception_v3", "unet"),
    *("vit_b_16", "gpt2", "lstm_cells", "dlrm"),
]
CARRIED = [name for name in PUBLISHED if (KIT / "published" / name).exists()]
LONGEST_START_MS = 2000

DEFAULT = Variant("default")
PLAIN = Variant("plain", "--disable cudnn,cublas")
FAST = Variant("fast", "--workspace fast")
LIBRARY = Variant("library", "--emit lib --name model")
# Under half of the chief CNN's weights, and a ninth of the transformer's.
BUDGET = Variant("budget", f"--budget {48 << 20}")
SMALL_BUDGET = Variant("budget", f"--budget {9 << 20}")  # two thirds of MobileNet's
# Deep networks with random weights amplify rounding a hundredfold. A wrong result is near 1.
TF32 = Variant("tf32", "--workspace fast --precision tf32", 0.1)
FP16 = Variant("fp16", "--workspace fast --precision fp16", 0.1)
EXACT = Variant("exact", tolerance=0)
EXACT_PLAIN = Variant("exact-plain", PLAIN.flags, 0)
CODES = Variant("int8-cache", "--cache-type int8", 0.05)
ROUGH = Variant("rough", tolerance=0.02)  # for bfloat16, and for codes that a last bit may tip over


def run(shop: Workshop, program: Program, *options: object) -> Facts:
    seconds = 600 if shop.session.is_emulated else 90
    tolerance = "--tolerance", program.variant.tolerance
    reply = shop.session.call(program.path, "--json", *tolerance, *options, seconds=seconds)
    facts: Facts = json.loads(reply)
    facts.pop("live_bytes", None)  # the executable has already held each step to the plan
    return facts


def answers(shop: Workshop, program: Program, *options: object) -> Facts:
    return run(shop, program, "--data", program.data, "--check", *options)


def replay(shop: Workshop, program: Program) -> Facts:
    """The graph is recorded on random inputs, and must give the right outputs for others."""
    facts = run(shop, program, "--replay", program.data)
    require(facts["replay"]["replayed"], "the run was not a replayed graph", facts)
    return dict(facts["replay"])


def memory(shop: Workshop, program: Program) -> Facts:
    facts = answers(shop, program, "--memory")
    planned, actual = facts["planned_arena_bytes"], facts["actual_arena_bytes"]
    require(0 < actual <= planned, f"it wrote {actual} bytes of an arena of {planned}", facts)
    refusal = facts.get("replay_failure", "")
    require(not refusal or "branches" in refusal, f"the runs were not replayed: {refusal}", facts)
    require(facts["later_bytes"] == 0, "later runs took more device memory", facts)
    trace = shop.session.call(program.path, "--data", program.data, "--trace")
    made, freed = (
        sorted(re.findall(rf"^{event}: (.*) space=arena", trace, re.MULTILINE))
        for event in ("ALLOC", "FREE")
    )
    require(made and made == freed, "the trace does not free just what it allocates", facts)
    return facts


def budget(shop: Workshop, program: Program) -> Facts:
    """A budget covers the allocation and the libraries. Code and the graph are the driver's."""
    facts = memory(shop, program)
    covered = facts["device_bytes"] - facts["code_bytes"] - facts["graph_bytes"]
    limit = int(program.variant.flags.split()[-1])
    require(covered <= limit, f"it took {covered} bytes of {limit}", facts)
    return facts | {"replay": replay(shop, program)}


def call_from_c(shop: Workshop, program: Program, source: Path, *arguments: object) -> Facts:
    nvcc, client = toolkit_program("nvcc"), program.path / source.stem
    headers = "-isystem", nvcc.parents[1] / "include"
    compiler = ("cc", *headers) if shop.session.is_emulated else (nvcc,)
    linking = "-L", program.path, "-lmodel", "-Xlinker", f"-rpath={program.path}"
    shop.session.call(*compiler, source, "-I", program.path, *linking, "-o", client)
    shop.session.call(client, program.path / "model.weights", *arguments)
    return {}


def library(shop: Workshop, program: Program) -> Facts:
    """A C program enqueues runs on streams and arenas of its own, and captures one in its graph."""
    samples = sorted(program.data.glob("*.npy"))
    return call_from_c(shop, program, ROOT / "tests/library/enqueue.c", *samples)


def alternating_sizes(shop: Workshop, program: Program) -> Facts:
    """The last pass is checked. By then each size has its graph, if it can have one."""
    passes = "--data-sets", program.data.parent, "--bench", 2
    facts = run(shop, program, *passes, "--check", "--memory")
    must_replay = "depends on its data" not in facts.get("replay_failure", "")
    replays = {each["replayed"] for each in facts["data_sets"]}
    require(replays == {must_replay}, f"whether the sets were replayed: {replays}", facts)
    require(facts["later_bytes"] == 0, "later runs took more device memory", facts)
    return facts


def more_sizes_than_are_kept(shop: Workshop, program: Program) -> Facts:
    return call_from_c(shop, program, ROOT / "tests/library/lengths.c")


def training(shop: Workshop, program: Program) -> Facts:
    """Each step has the CPU's loss. Steps that each start from a checkpoint, and so are never
    replayed, end in the very same state as those that are."""
    sets = program.data.parent
    whole, pieced = (program.path.with_suffix(f".{n}.safetensors") for n in ("whole", "pieced"))
    facts = run(shop, program, "--data-sets", sets, "--check", "--save", whole)
    require(facts["data_sets"][-1]["replayed"], "the last step was not a replayed graph", facts)
    for number, batch in enumerate(sorted(sets.glob("test_data_set_*"))):
        resuming = ("--resume", pieced) if number else ()
        run(shop, program, "--data", batch, "--check", *resuming, "--save", pieced)
    require(whole.read_bytes() == pieced.read_bytes(), "the two checkpoints differ", facts)
    return facts


def sanitize(shop: Workshop, program: Program) -> Facts:
    """Under the emulator, its two orders and the host's sanitizers stand in for NVIDIA's tools."""
    tolerance = "--tolerance", program.variant.tolerance
    command = program.path, "--data", program.data, "--check", *tolerance
    if shop.session.is_emulated:
        for order in ("forward", "reverse"):
            shop.session.call(*command, ARENAC_EMULATOR_ORDER=order)
        return {}
    # The libraries' own kernels are not ours to mend, and the slower tools crawl through them.
    tools = ["memcheck", "racecheck", "synccheck"] if program.variant.flags else ["memcheck"]
    for tool in tools:
        # The libraries make calls that fail, and cope. The executable checks its own.
        options = "--tool", tool, "--error-exitcode", 9, "--report-api-errors", "no"
        shop.session.call(toolkit_program("compute-sanitizer"), *options, *command, seconds=60)
    return {"tools": tools}


def narrow(shop: Workshop, program: Program) -> Facts:
    """The outputs at every size and under the sanitizer, with cuBLASLt just where it is due."""
    facts = alternating_sizes(shop, program)
    steps = answers(shop, program, "--profile")["profile"]
    engines = [step["engine"] for step in steps if step.get("engine")]
    on_cublas = [engine for engine in engines if engine.startswith("cuBLASLt")]
    wanted = 2 if program.model == "narrow_large" and not program.variant.flags else 0
    require(len(on_cublas) == wanted, f"the steps' engines were {engines}", facts)
    return facts | {"engines": engines} | sanitize(shop, program)


def conversation(shop: Workshop, program: Program) -> Facts:
    """Each count of tokens is stepped once, and from then on is one launch, at any length."""
    sets = "--data-sets", program.data.parent
    facts = run(shop, program, *sets, "--check")
    counts = [each["outputs"][0]["shape"][1] for each in facts["data_sets"]]
    graphs = facts["graph_recordings"], facts["graph_launches"]
    due = sum(counts.count(count) > 1 for count in set(counts)), len(counts) - len(set(counts))
    require(graphs == due, f"the recordings and launches were {graphs}, and not {due}", facts)
    errors = [each["outputs"][0] for each in facts["data_sets"]]
    return {"outputs": [max(errors, key=lambda output: output["relative_error"])], "counts": counts}


def timed_conversation(shop: Workshop, program: Program) -> Facts:
    facts = conversation(shop, program)
    shop.finish()
    passes = "--data-sets", program.data.parent, "--bench", 1 if shop.session.is_emulated else 20
    times = run(shop, program, *passes, "--check", "--memory")
    require(times["later_bytes"] == 0, "later runs took more device memory", times)
    tokens = [ms for ms, count in zip(times["run_ms"], facts["counts"], strict=True) if count == 1]
    return facts | {"token_ms": tokens, "median_ms": statistics.median(tokens)}


def queued_conversation(shop: Workshop, program: Program) -> Facts:
    return call_from_c(shop, program, ROOT / "tests/library/conversation.c")


def timed(shop: Workshop, program: Program, *options: object) -> Facts:
    shop.finish()  # so that nothing else is running
    facts = answers(shop, program, "--bench", 1 if shop.session.is_emulated else 50, *options)
    require(facts["replayed"], "the runs were not replayed", facts)
    return facts


def timing(shop: Workshop, program: Program) -> Facts:
    facts = timed(shop, program, "--profile")
    is_prompt = shop.session.is_emulated or facts["start_ms"] < LONGEST_START_MS
    require(is_prompt, f"it took {facts['start_ms']} ms to start", facts)
    return facts


def quickest_engines(shop: Workshop, program: Program) -> Facts:
    facts = timed(shop, program, "--time-engines")
    require(facts["engines"], "no engine was timed", facts)
    return facts


def pytorch(shop: Workshop, program: Program) -> Facts:
    shop.finish()
    reply = shop.python(
        HERE / "peer.py", program.model, "cpu" if shop.session.is_emulated else "cuda"
    )
    return dict(json.loads(reply.splitlines()[-1]))


@dataclass(frozen=True)
class Row:
    stage: str
    models: list[str]
    variant: Variant
    check: Callable[[Workshop, Program], Facts]


def rows(is_emulated: bool) -> list[Row]:
    host_sanitizers = "CFLAGS", "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    environment = (host_sanitizers,) if is_emulated else ()
    watched = Variant("sanitized", environment=environment) if is_emulated else DEFAULT
    watched_plain = Variant("sanitized-plain", PLAIN.flags, environment=environment)
    # The emulator takes minutes over a large product without the libraries.
    streamed = (["mobilenet_v2"], SMALL_BUDGET) if is_emulated else (["resnet50", "bert"], BUDGET)
    plain_codes = [name for name in OF_CODES if not is_emulated or name != "narrow_large"]
    to_time = [DEMO] if is_emulated else [DEMO, *CHIEF]
    return [
        Row("default", SMALL + CHIEF, DEFAULT, answers),
        Row("replay", [DEMO, *CHIEF], DEFAULT, replay),
        Row("memory", [DEMO, *CHIEF], DEFAULT, memory),
        Row("published", CARRIED or PUBLISHED, DEFAULT, memory),
        Row("tf32", [DEMO, *CHIEF], TF32, answers),
        Row("fp16", [DEMO, *CHIEF], FP16, answers),
        Row("budget", *streamed, budget),
        Row("library", [DEMO], LIBRARY, library),
        Row("ranges", RANGED, DEFAULT, alternating_sizes),
        Row("ranges", [SIGNAL], LIBRARY, more_sizes_than_are_kept),
        *(Row("training", TRAINED, variant, training) for variant in (DEFAULT, PLAIN, TF32)),
        Row("narrow", plain_codes, replace(EXACT_PLAIN, environment=environment), narrow),
        Row("narrow", OF_FLOATS, watched_plain, narrow),
        Row("narrow", OF_HALVES, replace(watched_plain, tolerance=ROUGH.tolerance), narrow),
        Row("narrow", ["narrow_large"], EXACT, narrow),
        Row("narrow", OF_FLOATS, replace(FP16, tolerance=ROUGH.tolerance), answers),
        Row("narrow", [PINNED], LIBRARY, library),
        *(Row("cache", CACHED[:1], variant, conversation) for variant in (FP16, CODES)),
        Row("cache", CACHED[:1], LIBRARY, queued_conversation),
        # The first that is timed waits for every build.
        Row("cache", CACHED, DEFAULT, timed_conversation),
        Row("narrow", [ONE_ROW], DEFAULT, timing),
        Row("narrow", list(QUANTIZED), ROUGH, timing),
        Row("sanitizer", SMALL + TRAINED, watched, sanitize),
        Row("sanitizer", SMALL + TRAINED, watched_plain, sanitize),
        Row("plain", SMALL, PLAIN, answers),
        Row("zoo", OTHERS, DEFAULT, memory),
        Row("fast", CHIEF, FAST, answers),
        *(Row("times", to_time, variant, timing) for variant in (DEFAULT, FAST, TF32, FP16)),
        Row("engines", to_time[:2], FAST, quickest_engines),
        Row("pytorch", CHIEF, DEFAULT, pytorch),
    ]
