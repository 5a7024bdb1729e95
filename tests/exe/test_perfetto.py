"""--chrome-trace, as Perfetto's trace processor reads it.

$PERFETTO_ENGINE is a folder with the engine_bundle.js and trace_processor.wasm of Perfetto's web
interface.
"""

import json
import os
import shutil
import sys
import unittest
from pathlib import Path

import support
from test_watching import TRIPS, branching_loop, layered

ENGINE = os.environ.get("PERFETTO_ENGINE")
LOSSES = "name, value from stats where severity in ('error', 'data_loss') and value > 0"


def select(trace, *queries):
    """The rows of each query, which is SQL without its first word."""
    wrapped = (
        "select json_group_array(json_array({})) from {}".format(*query.split(" from ", 1))
        for query in queries
    )
    done = support.call("node", Path(__file__).with_name("perfetto.js"), ENGINE, trace, *wrapped)
    return [json.loads(line) for line in done.stdout.splitlines()]


class Perfetto(support.Case):
    def trace(self, model):
        program = self.compile(model)
        path = program.folder / "trace.json"
        program.run("--chrome-trace", path)
        return program.plan(), path

    def test_steps_modules_buffers_and_the_counter_are_all_there(self):
        plan, path = self.trace(layered())
        losses, steps, modules, buffers, peak = select(
            path,
            LOSSES,
            "name, extract_arg(arg_set_id, 'args.results[0].shape[1]') from slice"
            " where extract_arg(arg_set_id, 'args.step') is not null",
            "name, depth from slice where category = 'module' and depth < 3 and dur > 0",
            "name, extract_arg(arg_set_id, 'args.type'), extract_arg(arg_set_id, 'args.size')"
            " from slice where category = 'buffer' and dur > 0",
            "value from counter",
        )
        self.assertEqual(losses, [])
        self.assertEqual([name for name, _ in steps], [step["name"] for step in plan["steps"]])
        self.assertEqual([width for _, width in steps], [16] * 3 + [64] * 2 + [16] * 7)
        layers = [[f"body.layer.{i}", 2] for i in range(4)]
        self.assertEqual(modules, [["body", 0], ["body.layer", 1], *layers])
        planned = [[b["name"], b["size"]] for b in plan["buffers"] if b["kind"] != "spare"]
        self.assertCountEqual([[name, size] for name, _, size in buffers], planned)
        self.assertIn(["t4", "float32", 4096], buffers)
        self.assertEqual(max(peak), [plan["live_peak_bytes"]])

    def test_the_steps_of_a_loop_nest_within_it(self):
        model = branching_loop()[0]
        model.graph.node.append(support.node("MatMul", "last w", "after"))
        model.graph.output[0].name = "after"
        _, path = self.trace(model)
        losses, outermost, trips = select(
            path,
            LOSSES,
            "name from slice where depth = 0 and dur > 0 and category is not 'buffer'",
            "step.name from slice step join slice loop on step.parent_id = loop.id"
            " where loop.name = 'loop' and step.name = 'stacked'",
        )
        self.assertEqual((losses, outermost[-2:], len(trips)), ([], [["loop"], ["after"]], TRIPS))


if __name__ == "__main__":
    if not (ENGINE and shutil.which("node")):
        print("This needs Node.js, and $PERFETTO_ENGINE.")
        sys.exit(77)
    unittest.main()
