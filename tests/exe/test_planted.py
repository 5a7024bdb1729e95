"""--memory, --poison and the sanitizer against a hand-written model with planted faults."""

import json
import os
import struct
import subprocess
import unittest

import numpy as np
import support

PLAIN = os.environ["PLANTED"]
SANITIZED = os.environ["PLANTED_UNDER_ASAN"]
CHECKSUM_OF_NOTHING = 0xE73D70FC70595871


class Planted(support.Case):
    def setUp(self):
        self.folder = self.scratch()
        header = struct.pack("<8sQQQ", b"arenac-w", 2, 0, CHECKSUM_OF_NOTHING)
        (self.folder / "weights").write_bytes(header.ljust(4096, b"\0"))

    def run_with(self, plant, *options, program=PLAIN, status=0):
        weights = "--weights", self.folder / "weights"
        return support.call(program, *weights, *options, env={"PLANT": plant}, status=status)

    def memory(self, plant, status=0):
        return json.loads(self.run_with(plant, "--memory", "--json", status=status).stdout)

    def test_a_sound_run_writes_what_was_planned_and_no_more(self):
        report = self.memory("nothing")
        self.assertEqual((report["planned_arena_bytes"], report["actual_arena_bytes"]), (256, 128))
        self.assertEqual(report["written_arena_bytes"], 128)
        self.assertEqual([row["observed"] for row in report["live_bytes"]], [64, 128, 64])
        self.assertEqual(report["allocations_during_run"], 0)
        self.assertGreater(report["peak_rss_bytes"], 100_000)

    def test_writing_less_shows(self):
        report = self.memory("half")
        self.assertEqual((report["actual_arena_bytes"], report["written_arena_bytes"]), (96, 64))
        rows = [(row["planned"], row["observed"]) for row in report["live_bytes"]]
        self.assertEqual(rows, [(64, 32), (128, 64), (64, 32)])

    def test_a_write_past_every_buffer_raises_the_figure_and_fails(self):
        report = self.memory("beyond", status=1)
        self.assertEqual(report["actual_arena_bytes"], 196)
        self.assertRegex(report["error"], r"double \(step 1\), 4 bytes from arena offset 192")

    def test_a_write_into_a_buffer_before_its_birth_fails(self):
        self.assertRegex(self.memory("early", status=1)["error"], r"add \(step 0\).* offset 64 ")

    def test_a_write_into_an_input_fails(self):
        self.assertIn("inputs", self.memory("input", status=1)["error"])

    def test_an_allocation_is_counted(self):
        self.assertEqual(self.memory("allocation")["allocations_during_run"], 1)

    def test_poison_turns_a_read_of_dead_bytes_into_nan(self):
        for options, poisoned in ((), False), (("--poison",), True):
            self.run_with("stale", "--output-dir", self.folder, *options)
            self.assertEqual(np.isnan(np.load(self.folder / "output_0.npy")).all(), poisoned)

    def test_the_sanitizer_stops_any_access_to_dead_bytes(self):
        self.run_with("nothing", "--bench", 2, program=SANITIZED)
        for plant in "stale", "early", "beyond":
            done = subprocess.run(
                [SANITIZED, "--weights", self.folder / "weights"],
                env={"PLANT": plant},
                capture_output=True,
                check=False,
            )
            self.assertIn(b"use-after-poison", done.stderr)

    def test_allocations_are_counted_under_the_sanitizer_too(self):
        for plant, count in ("nothing", 0), ("allocation", 1):
            done = self.run_with(plant, "--memory", "--json", program=SANITIZED)
            self.assertEqual(json.loads(done.stdout)["allocations_during_run"], count)


if __name__ == "__main__":
    unittest.main()
