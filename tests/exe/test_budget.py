"""--budget: the resident memory that an executable really reaches, and its streamed weights."""

import json
import os
import re
import subprocess
import unittest

import numpy as np
import support
from support import node

MIB = 1 << 20
# A sanitizer's own memory is in no budget.
UNSANITIZED = {"CFLAGS": "", "LDFLAGS": ""}
IDS = np.int64([5, 6, 7, -1, 0, 5, 4095, -4096])
WEIGHTS = {
    "table": support.random(4096, 512),
    "w1": support.random(512, 2048) / 20,
    "w2": support.random(2048, 512) / 40,
}
WANT = WEIGHTS["table"][IDS] @ WEIGHTS["w1"] @ WEIGHTS["w2"]
NODES = [
    node("Gather", "table ids", "rows", name="lookup"),
    node("MatMul", "rows w1", "hidden"),
    node("MatMul", "hidden w2", "y"),
]
MODEL = support.make_model(NODES, {"ids": IDS}, ["y"], WEIGHTS)


class Budget(support.Case):
    def test_the_offered_budget_works_and_is_kept(self):
        file = self.scratch() / "model.onnx"
        file.write_bytes(MODEL.SerializeToString())
        said = support.arenac("plan", file, "--budget", 1, "--threads", 2, status=3).stderr
        smallest = int(re.search(r"--budget (\d+)", said)[1])
        for budget in smallest, 7 * MIB:
            program = self.compile(file, "--budget", budget, "--threads", 2, env=UNSANITIZED)
            np.testing.assert_allclose(program.outputs(IDS)[0], WANT, atol=1e-4)
            alone = program.outputs(IDS, options=("--threads", 1))[0]
            np.testing.assert_array_equal(alone, program.outputs(IDS)[0])
            self.assertIn("more than the 2", program.run("--threads", 3, status=2).stderr)
            options = "--data", program.data([IDS], [WANT]), "--check", "--bench", 3
            report = json.loads(program.run(*options, "--memory", "--json").stdout)
            self.assertLessEqual(report["peak_rss_bytes"], budget)
            self.assertEqual(report["allocations_during_run"], 0)
            # Tiles may read a matrix again, but of the table only the rows asked for are read.
            matrices = report["streamed_bytes"] - WANT.nbytes
            self.assertEqual(matrices % 2**16, 0)  # which the rows alone are too few for
            self.assertLess(matrices, 3 * 8 * MIB)
            self.assertGreater(matrices, 0)

    def test_groups_and_recurrent_layers_are_cut_too(self):
        weights = {
            "grouped": support.random(768, 256, 9) / 48,
            "bias": support.random(768),
            "spread": support.random(768, 64, 31) / 40,
            "w": support.random(1, 2048, 768) / 28,
            "r": support.random(1, 2048, 512) / 23,
        }
        nodes = [
            node("Conv", "x grouped bias", "wide", group=3, pads=[4, 4]),
            node("Add", "wide x", "sum"),
            node("ConvTranspose", "sum spread", "signal", group=12, pads=[15, 15]),
            node("Transpose", "signal", "steps", perm=[2, 0, 1]),
            node("LSTM", "steps w r", "y h c", hidden_size=512, direction="reverse"),
        ]
        x = support.random(2, 768, 5)
        model = support.make_model(nodes, {"x": x}, ["y", "c"], weights)
        program = self.compile(model, "--budget", "5MiB", env=UNSANITIZED)
        data = program.data([x], self.compile(model).outputs(x))
        done = program.run("--data", data, "--check", "--tolerance", 1e-5, "--memory", "--json")
        self.assertLessEqual(json.loads(done.stdout)["peak_rss_bytes"], 5 * MIB)

    def test_code_does_not_grow_as_the_budget_shrinks(self):
        file = self.scratch() / "model.onnx"
        file.write_bytes(MODEL.SerializeToString())
        for budget in "6MiB", "4MiB", "min":
            plan = json.loads(support.arenac("plan", file, "--json", "--budget", budget).stdout)
            self.assertLess(len(plan["steps"]), 32)

    def test_a_recurrent_matrix_that_fits_is_loaded_once(self):
        weights = {"w": support.random(2, 1536, 640) / 25, "r": support.random(2, 1536, 384) / 20}
        nodes = [node("LSTM", "x w r", "y h c", hidden_size=384, direction="bidirectional")]
        x = support.random(67, 2, 640)
        model = support.make_model(nodes, {"x": x}, ["y", "c"], weights)
        program = self.compile(model, "--budget", "7MiB", env=UNSANITIZED)
        data = program.data([x], self.compile(model).outputs(x))
        done = program.run("--data", data, "--check", "--tolerance", 1e-5, "--memory", "--json")
        report = json.loads(done.stdout)
        self.assertLessEqual(report["peak_rss_bytes"], 7 * MIB)
        self.assertLess(report["streamed_bytes"], weights["r"].nbytes + 6 * weights["w"].nbytes)

    def test_many_rows_come_through_a_mapped_window(self):
        table = support.random(40000, 75)  # so that rows straddle the windows
        ids = np.random.default_rng(0).integers(-40000, 40000, (3000, 2))
        ids[:6, 1] = [(k * 2 * MIB - 4096) // 300 for k in range(1, 6)] + [-1]
        nodes = [node("Gather", "ids one", "column", axis=1), node("Gather", "table column", "y")]
        model = support.make_model(nodes, {"ids": ids}, ["y"], {"table": table, "one": np.int64(1)})
        program = self.compile(model, "--budget", "6MiB", env=UNSANITIZED)
        self.assertGreater(program.plan()["reserved_bytes"], 4 * MIB)
        data = program.data([ids], [table[ids[:, 1]]])
        options = "--data", data, "--check", "--tolerance", 0, "--memory", "--json"
        for checking in (), ("--lazy-checksum",):
            report = json.loads(program.run(*options, *checking).stdout)
            self.assertLessEqual(report["peak_rss_bytes"], 6 * MIB)
            self.assertEqual(report["allocations_during_run"], 0)

    def test_an_unread_table_is_not_resident_and_may_be_checked_late(self):
        weights = {"table": support.random(16384, 256), "w": support.random(256, 256) / 16}
        nodes = [node("Gather", "table ids", "row"), node("Add", "row x", "sum")]
        nodes.append(node("MatMul", "sum w", "y"))
        x, ids = support.random(512, 256), np.int64([9000])
        model = support.make_model(nodes, {"ids": ids, "x": x}, ["y"], weights)
        program = self.compile(model, env=UNSANITIZED)
        want = (weights["table"][ids] + x) @ weights["w"]
        options = "--data", program.data([ids, x], [want]), "--check"
        report = json.loads(program.run(*options, "--memory", "--json").stdout)
        self.assertLess(report["peak_rss_bytes"], 10 * MIB)

        file = program.folder / "model.weights"
        good = file.read_bytes()
        read, unread = (good.index(weights["table"][row].tobytes()) for row in (9000, 100))
        for position, lazy_status in (unread, 0), (read, 1), (4096, 1):
            file.write_bytes(good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :])
            self.assertIn("damaged", program.run(*options, status=1).stderr)
            said = program.run(*options, "--lazy-checksum", status=lazy_status).stderr
            self.assertEqual("damaged" in said, bool(lazy_status))

    def test_a_large_input_is_not_held_twice(self):
        x = support.random(1024, 2048)
        model = support.make_model([node("ReduceMax", "x", "y", axes=[0])], {"x": x}, ["y"])
        program = self.compile(model, "--budget", "12MiB", env=UNSANITIZED)
        for stored in x, np.asfortranarray(x, np.float64):
            data = program.data([stored], [x.max(0, keepdims=True)])
            done = program.run("--data", data, "--check", "--tolerance", 0, "--memory", "--json")
            self.assertLessEqual(json.loads(done.stdout)["peak_rss_bytes"], 12 * MIB)

    def test_a_streamed_table_refuses_a_bad_index(self):
        program = self.compile(MODEL, "--budget", "7MiB")
        self.assertRegex(program.run("--data", program.data([IDS + 1]), status=1).stderr, "lookup")

    def test_weights_that_go_bad_after_start_up_are_an_error(self):
        def shorten(file):
            os.truncate(file, 4096)

        def overwrite(file):
            with file.open("r+b") as weights:
                weights.seek(-4, os.SEEK_END)
                weights.write(b"\1\2\3\4")

        for options, harm, complaint in (
            (("--budget", "7MiB"), shorten, "cut short"),
            (("--budget", "7MiB"), overwrite, "changed"),
            ((), shorten, "cut short"),
        ):
            program = self.compile(MODEL, *options)
            pipe, out = program.folder / "pipe", program.folder / "out"
            os.utime(program.folder / "model.weights", (0, 0))
            os.mkfifo(pipe)
            command = program.path, "--input", pipe, "--output-dir", out
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
                with pipe.open("wb") as ids:  # it opens its input after it has checked its weights
                    harm(program.folder / "model.weights")
                    ids.write(IDS.tobytes())
                self.assertIn(complaint, child.stderr.read())
            self.assertEqual((child.returncode, os.listdir(out)), (1, []))

    def test_cuda_gives_up_a_library_that_does_not_fit(self):
        file = self.scratch() / "model.onnx"
        file.write_bytes(MODEL.SerializeToString())

        def plan(*options):
            done = support.arenac("plan", file, "--target", "cuda", "--json", "--budget", *options)
            return json.loads(done.stdout)["reserved_bytes"] // MIB, done.stderr

        self.assertEqual(plan("1GiB"), (2 + 192, ""))
        self.assertEqual(plan("32MiB", "--allowance", "cublas=4MiB"), (2 + 4, ""))
        for budget in "32MiB", "200MiB":
            reserved, said = plan(budget)
            self.assertEqual(reserved, 2)
            self.assertIn("cublas is not used", said)


if __name__ == "__main__":
    unittest.main()
