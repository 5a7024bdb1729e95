"""The smallest limits that release 0.1 met on odd networks, whose estimates mislead the search."""

import json
import unittest

import numpy as np
import support
from networks import Network

ARCH = "--arch=x86-64-v3"


def pinned(seed, depth, batch, height, width):
    network = Network(seed)
    model = network.build(depth=depth)
    flags = f"--dim=batch={batch}", f"--dim=height={height}", f"--dim=width={width}"
    return model, flags, support.random(batch, network.input_channels, height, width)


class Released(support.Case):
    def plan(self, model, *flags):
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return json.loads(support.arenac("plan", path, "--json", ARCH, *flags).stdout)

    def test_the_arenas_are_still_met(self):
        for network, limit in [
            ((804, 2, 2, 32, 9), 6144),  # an output has no room for a tensor of its size
            ((168, 2, 1, 64, 20), 6656),
            ((769, 3, 3, 64, 48), 156672),
            ((240, 2, 3, 64, 48), 55424),
            ((2902, 6, 3, 128, 48), 294912),  # a sample at a time, from end to end
        ]:
            with self.subTest(network):
                model, flags, _ = pinned(*network)
                plan = self.plan(model, *flags, f"--max-arena={limit}")
                self.assertLessEqual(plan["arena_bytes"], limit)

    def test_a_budget_is_still_met(self):
        model, flags, _ = pinned(1397, 4, 3, 128, 48)
        self.assertLess(self.plan(model, *flags, "--budget=6607616")["arena_bytes"], 1 << 20)

    def test_the_smallest_arena_is_found_where_an_estimate_disappoints(self):
        model, flags, x = pinned(168, 2, 1, 64, 20)
        smallest = self.compile(model, *flags, "--max-arena=min")
        self.assertLess(smallest.plan()["arena_bytes"], 16000)
        untiled = self.compile(model, *flags, "--disable=tile")
        np.testing.assert_allclose(smallest.outputs(x)[0], untiled.outputs(x)[0], atol=1e-4)

    def test_winograd_leaves_the_default_no_larger(self):
        model, flags, _ = pinned(1045, 3, 2, 9, 20)
        plain = self.plan(model, *flags, "--disable=winograd,tile")["arena_bytes"]
        self.assertLessEqual(self.plan(model, *flags)["arena_bytes"], plain)
        self.assertGreater(self.plan(model, *flags, "--disable=tile")["arena_bytes"], plain)


class Tuned(support.Case):
    def test_a_tuning_keeps_a_frugal_plan_as_small(self):
        model, flags, _ = pinned(1045, 3, 2, 9, 20)
        untuned = self.compile(model, *flags)
        tuning = self.scratch() / "model.tuning"
        support.arenac("tune", untuned.model, *flags, "-o", tuning)
        tuned = self.compile(model, *flags, "--tuning", tuning)
        self.assertEqual(tuned.log, "")
        self.assertLessEqual(tuned.plan()["arena_bytes"], untuned.plan()["arena_bytes"])


if __name__ == "__main__":
    unittest.main()
