"""--trace, --memory, --dump, --bench and --profile on compiled models, with loops and branches."""

import json
import re
import resource
import unittest

import numpy as np
import support
from support import node

EVENT = re.compile(
    r"^(ALLOC|FREE): (.*) space=arena offset=(\d+) size=(\d+) live=(\d+) step=", re.M
)
X = support.random(16, 16)
WEIGHTS = {"w": support.random(16, 16, seed=1)}
TRIPS = 3


def chain(source, *names):
    """Products, which no rule fuses, so that each name is a tensor in memory."""
    return [node("MatMul", [a, "w"], [b]) for a, b in zip((source, *names), names)]


def branching_loop():
    """A Scan over rows, whose body holds an If; each part has tensors of its own."""
    then = support.make_graph(chain("row", "t1", "t2"), {}, ["t2"])
    otherwise = support.make_graph(chain("row", "e1", "e2"), {}, ["e2"])
    body = [
        node("If", "flag", "chosen", then_branch=then, else_branch=otherwise),
        node("Add", "total chosen", "next"),
        *chain("next", "stacked"),
    ]
    body = support.make_graph(body, {"total": X, "row": X}, ["next", "stacked"])
    scan = node("Scan", "x rows", "last all", body=body, num_scan_inputs=1)
    inputs = {"x": X, "rows": support.random(TRIPS, 16, 16), "flag": np.bool_(True)}
    return support.make_model([scan], inputs, ["last", "all"], WEIGHTS), list(inputs.values())


def layered():
    """Twelve steps in four modules, of which the second holds the widest tensors."""
    widths = [16] * 4 + [64] * 2 + [16] * 7
    names = [f"/body/layer.{i // 3}/{'a_long_name_' * 8}{i}/MatMul" for i in range(12)]
    nodes = [node("MatMul", f"t{i} w{i}", f"t{i + 1}", name=name) for i, name in enumerate(names)]
    weights = {f"w{i}": support.random(*widths[i : i + 2], seed=i) / 4 for i in range(12)}
    return support.make_model(nodes, {"t0": X}, ["t12"], weights)


class Modules(support.Case):
    def setUp(self):
        self.program = self.shared(layered())

    def test_trace_lines_keep_their_form_and_details_only_lengthen_them(self):
        plain = self.program.run("--trace").stdout.splitlines()
        detailed = self.program.run("--trace", "--details").stdout.splitlines()
        for line, longer in zip(plain, detailed, strict=True):
            self.assertRegex(
                line, r"^(ALLOC|FREE): \S+ space=\w+ offset=\d+ size=\d+ live=\d+ step=\d+$"
            )
            self.assertTrue(longer.startswith(line + " "), longer)
        (widest,) = (line for line in detailed if line.startswith("ALLOC: t4 "))
        self.assertIn(" type=float32 shape=[16,64] module=body.layer.1.", widest)

    def test_memory_leads_with_its_summary_and_fits_a_terminal(self):
        lines = self.program.run("--memory").stdout.splitlines()
        self.assertRegex(lines[1], r"^arena +\d+")
        self.assertLessEqual(len(lines), 24)
        self.assertLessEqual(max(map(len, lines)), 80)
        self.assertRegex(
            "\n".join(lines), r"module .*\n.* body.layer.1\n(.*\n)+.*float32\[16,64\] t4"
        )
        every = self.program.run("--memory", "--details").stdout
        self.assertEqual(every.count("/MatMul\n"), 12)

    def test_json_gives_shapes_types_and_modules(self):
        report = json.loads(self.program.run("--memory", "--profile", "--json").stdout)
        (widest,) = (buffer for buffer in report["buffers"] if buffer["name"] == "t4")
        self.assertEqual((widest["type"], widest["shape"]), ("float32", [16, 64]))
        self.assertEqual(
            report["profile"][3]["results"], [{"name": "t4", "type": "float32", "shape": [16, 64]}]
        )
        self.assertEqual(report["profile"][3]["bytes"], 4 * (16 * 16 + 2 * 16 * 64))
        peaks = {row["module"]: row["planned"] for row in report["live_bytes_by_module"]}
        self.assertEqual(list(peaks), [f"body.layer.{i}" for i in range(4)])
        self.assertEqual(peaks["body.layer.1"], report["planned_live_peak_bytes"])
        self.assertLess(peaks["body.layer.3"], peaks["body.layer.1"])
        first = sum(row["ms"] for row in report["profile"][:3])
        self.assertAlmostEqual(report["profile_by_module"][0]["ms"], first, 5)


class Watching(support.Case):
    def straight(self):
        nodes = chain("x", "first", "second", "third", "y")
        return self.shared(support.make_model(nodes, {"x": X}, ["y"], WEIGHTS))

    def trace(self, program, *options):
        """Checks the trace against the plan, and returns the names in the order of their births."""
        events = EVENT.findall(program.run("--trace", *options).stdout)
        alive = set()
        for event, name, offset, size, live in events:
            begin, end = int(offset), int(offset) + int(size)
            if event == "ALLOC":
                self.assertFalse([b for b in alive if b[1] < end and begin < b[2]], name)
                alive.add((name, begin, end))
            else:
                alive.remove((name, begin, end))
            self.assertEqual(int(live), sum(b[2] - b[1] for b in alive))
        self.assertFalse(alive)
        planned = {(b["name"], b["offset"], b["size"]) for b in program.plan()["buffers"]}
        self.assertEqual({(e[1], int(e[2]), int(e[3])) for e in events}, planned)
        return [name for event, name, *_ in events if event == "ALLOC"]

    def test_the_trace_follows_the_plan(self):
        self.assertIn("third", self.trace(self.straight()))
        self.assertRegex(self.straight().run("--trace").stdout, "ALLOC: x space=io offset=")

    def test_the_trace_follows_every_trip_and_lists_untaken_branches(self):
        model, inputs = branching_loop()
        program = self.shared(model)
        for flag in True, False:
            data = program.data([*inputs[:2], np.bool_(flag)])
            births = self.trace(program, "--data", data)
            self.assertEqual((births.count("t1"), births.count("e1")), (TRIPS, TRIPS))
            report = json.loads(program.run("--data", data, "--memory", "--json").stdout)
            self.assertEqual(report["allocations_during_run"], 0)

    def test_poison_changes_no_result(self):
        model, inputs = branching_loop()
        plain = self.shared(model).outputs(*inputs)
        poisoned = self.shared(model).outputs(*inputs, options=["--poison"])
        self.assertEqual([a.tobytes() for a in plain], [a.tobytes() for a in poisoned])

    def test_dump_shows_each_trip(self):
        model, inputs = branching_loop()
        program = self.shared(model)
        shown = program.run("--data", program.data(inputs), "--dump", "stack*").stdout
        firsts = re.findall(r"DUMP: stacked step=\d+ trip=(\d) .*\n  (\S+)", shown)
        self.assertEqual([int(trip) for trip, _ in firsts], list(range(TRIPS)))
        stacked = program.outputs(*inputs)[1]
        np.testing.assert_allclose([float(x) for _, x in firsts], stacked[:, 0, 0], rtol=1e-5)
        out = self.scratch()
        program.run("--data", program.data(inputs), "--dump", "stacked", "--output-dir", out)
        np.testing.assert_array_equal(
            [np.load(f) for f in sorted(out.glob("*_trip_?.npy"))], stacked
        )

    def test_dump_saves_what_it_shows(self):
        program = self.straight()
        data = program.data([X])
        shown = program.run("--data", data, "--dump", "second", "--output-dir", data).stdout
        (step,) = re.findall(r"DUMP: second step=(\d+) float32\[16,16\] min=", shown)
        want = X @ WEIGHTS["w"] @ WEIGHTS["w"]
        np.testing.assert_allclose(np.load(data / f"step_{step}_0.npy"), want, atol=1e-4)
        self.assertIn("fourth", program.run("--dump", "fourth", status=1).stderr)

    def test_json_is_one_object_whatever_is_asked(self):
        model, inputs = branching_loop()
        program = self.shared(model)
        options = "--trace", "--dump", "*", "--memory", "--bench", 3, "--profile", "--top", "--json"
        report = json.loads(program.run("--data", program.data(inputs), *options).stdout)
        self.assertLessEqual(report["min_ms"], report["median_ms"])
        self.assertLessEqual(report["median_ms"], report["max_ms"])
        calls = {row["name"]: row["calls"] for row in report["profile"]}
        self.assertEqual(calls["t1"], TRIPS)
        self.assertNotIn("e1", calls)

    def test_names_stay_text(self):
        name = 'a"b\\c\n%s%n*/??/ é'
        nodes = chain(name + "in", name, "next", name + "out")
        model = support.make_model(nodes, {name + "in": X}, [name + "out"], WEIGHTS)
        program = self.compile(model, "--disable", "reuse")
        self.assertIn("ALLOC: " + name.replace("\n", "\\x0a") + " ", program.run("--trace").stdout)
        report = json.loads(program.run("--json").stdout)
        self.assertEqual(report["outputs"][0]["name"], name + "out")

    def test_a_model_of_no_steps_can_be_watched(self):
        program = self.compile(support.make_model([], {"x": X[:0]}, ["x"]))
        done = program.run("--trace", "--memory", "--profile", "--dump", "*", "--json")
        self.assertEqual(json.loads(done.stdout)["actual_arena_bytes"], 0)

    def test_threads_allocate_nothing_and_stay_in_their_buffers(self):
        program = self.compile(branching_loop()[0], "--threads", 3, "--workspace", "fast")
        report = json.loads(program.run("--memory", "--json").stdout)
        self.assertEqual(report["allocations_during_run"], 0)

    def test_it_runs_within_its_arena_and_io_with_weights_far_larger(self):
        x, w = support.random(1, 1024), support.random(1024, 2048)
        model = support.make_model(chain("x", "y"), {"x": x}, ["y"], {"w": w})
        # A sanitizer's shadow memory would count against the limit.
        program = self.compile(model, env={"CFLAGS": "", "LDFLAGS": ""})
        limit = program.plan()["arena_bytes"] + (1 << 20)

        def confine():
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
            resource.setrlimit(resource.RLIMIT_STACK, (128 << 10, 128 << 10))

        np.testing.assert_allclose(program.outputs(x, preexec_fn=confine)[0], x @ w, atol=1e-3)


if __name__ == "__main__":
    unittest.main()
