"""The plan as objects, and as a notebook draws it."""

import html.parser
import json
import os
import unittest
from unittest import mock

import arenac
import support
from common import DIGITS, Case, linear

MODEL = DIGITS / "model.onnx"


class Tags(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


class Plans(Case):
    def test_it_is_the_command_lines_and_needs_no_c_compiler(self):
        with mock.patch.dict(os.environ, PATH=""):
            plan = arenac.plan(MODEL, max_arena="min")
        said = support.arenac("plan", MODEL, "--json", "--emit=lib", "--max-arena=min")
        self.assertEqual(plan.json, json.loads(said.stdout))
        self.assertEqual(plan.buffers, self.session(MODEL, max_arena="min").plan.buffers)
        self.assertEqual(sum(buffer.size for buffer in plan.alive()), plan.live_peak_bytes)
        self.assertEqual(plan.steps[plan.peak_step].live_bytes, plan.live_peak_bytes)
        self.assertEqual(plan.fusions["batchnorm"], 2)
        self.assertIn("batchnorm", plan.log)

    def test_it_answers_further_questions(self):
        plan = arenac.plan(MODEL, budget="1MiB")
        self.assertIn(str(plan.arena_bytes), plan.report())
        self.assertIn("conv1", plan.why("conv1"))
        smallest = plan.tradeoffs()[-1].arena_bytes
        self.assertEqual(arenac.plan(MODEL, max_arena=smallest).arena_bytes, smallest)
        self.assertGreater(plan.budgets()[-1].streamed_weight_bytes, 0)

    def test_ranges_and_training_show(self):
        plan = arenac.plan(linear(), dims={"batch": (1, 9)}, train="mse", cache_dir=self.cache)
        self.assertEqual(plan.sizes, (arenac.Size("batch", 1, 9, False),))
        self.assertIn("backward", {step.phase for step in plan.steps})

    def test_a_notebook_gets_the_page_in_one_closed_frame(self):
        model = linear()
        model.graph.node[0].name = '"></iframe><img src=x>'
        plan = arenac.plan(model, dims={"batch": 2}, cache_dir=self.cache)
        ((tag, attributes),) = Tags(plan._repr_html_()).found
        self.assertEqual((tag, attributes["sandbox"]), ("iframe", "allow-scripts"))
        plan.save_html(self.cache / "plan.html")
        self.assertEqual(attributes["srcdoc"], (self.cache / "plan.html").read_text())
        self.assertNotIn("img", [tag for tag, _ in Tags(attributes["srcdoc"]).found])


if __name__ == "__main__":
    unittest.main()
