"""The executable of a training step: its checkpoints, its settings and its loop."""

import json
import math
import os
import pty
import signal
import subprocess
import time
import unittest

import numpy as np
import support
import trainee
from trainee import SAMPLES, WEIGHTS


class Training(support.Case):
    target = ()

    def setUp(self):
        self.program = trainee.compiled(trainee.model, *trainee.FLAGS, *self.target)
        self.folder = self.scratch()
        self.file = self.folder / "saved.safetensors"

    def batch(self, first, end):
        return self.program.data([array[first:end] for array in SAMPLES])

    def saved(self, *options):
        self.program.run(*options, "--save", self.file)
        return trainee.read(self.file)[0]

    def assert_same(self, got, wanted):
        for name, array in wanted.items():
            np.testing.assert_array_equal(got[name], array, name, strict=True)

    def refusal(self, *options, status=1):
        return self.program.run(*options, status=status).stderr


class Checkpoints(Training):
    def test_weights_have_the_models_names_shapes_and_order(self):
        saved = self.saved("--data", self.batch(0, 8), "--learning-rate", 0)
        self.assert_same(saved, WEIGHTS)
        self.assertEqual(saved["optimizer.step"], 1)
        self.assertEqual(trainee.read(self.file)[1]["arenac.checkpoint"], "1")
        moved = self.saved("--data", self.batch(0, 8))
        for name, weight in WEIGHTS.items():
            gradient = saved[f"optimizer.{name}.momentum_buffer"]
            np.testing.assert_allclose(moved[name], weight - 0.05 * gradient, atol=1e-6)

    def test_resuming_is_as_if_never_stopped_whatever_else_is_asked(self):
        sets = self.scratch()
        for k in range(2):
            (sets / f"test_data_set_{k}").symlink_to(self.batch(8 * k, 8 * k + 5))
        whole = self.saved("--data-sets", sets, "--weight-decay", 0.1)
        self.saved("--data", sets / "test_data_set_0", "--weight-decay", 0.1)
        extras = "--bench", 2, "--memory", "--profile", "--json"
        second = "--data", sets / "test_data_set_1", "--resume", self.file
        report = self.program.run(*second, *extras, "--save", self.file)
        self.assert_same(trainee.read(self.file)[0], whole)
        self.assertEqual(json.loads(report.stdout)["allocations_during_run"], 0)
        self.assertEqual(report.stderr.count("--weight-decay is 0.1 as in"), 1)
        self.assertEqual(os.listdir(self.folder), [self.file.name])

    def test_another_programs_file_gives_the_weights_that_it_has(self):
        some = {"conv.weight": WEIGHTS["conv.weight"].astype(np.float16) * 2}
        some[trainee.ODD_NAME] = np.float64([1, 2, 3, 4])
        theirs = trainee.write(self.folder / "theirs", {**some, "tracked": np.int64(3)})
        options = "--resume", theirs, "--learning-rate", 0, "--save", self.file
        notes = self.program.run(*options).stderr
        self.assertRegex(notes, "lacks 1 of the weights, such as 'head.weight'")
        self.assertRegex(notes, "such as 'tracked'")
        wanted = {name: array.astype(np.float32) for name, array in {**WEIGHTS, **some}.items()}
        self.assert_same(trainee.read(self.file)[0], wanted)

    def test_start_from_leaves_the_optimizer_behind(self):
        first = self.saved("--data", self.batch(0, 8))
        again = self.saved("--start-from", self.file, "--learning-rate", 0)
        self.assert_same(again, {name: first[name] for name in WEIGHTS})
        self.assertEqual(again["optimizer.step"], 1)

    def test_bad_files_are_refused_by_name(self):
        tensors = self.saved()
        whole, bad = self.file.read_bytes(), self.folder / "bad"
        ours = {"arenac.checkpoint": "1"}
        fewer = {name: array for name, array in tensors.items() if name != "optimizer.step"}
        cases = {
            "checksum does not match": lambda: bad.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])),
            "cut short, within tensor": lambda: bad.write_bytes(whole[:-1]),
            "cut short, within its header": lambda: bad.write_bytes(whole[:30]),
            "1 bytes follow": lambda: bad.write_bytes(whole + b" "),
            "makes no sense": lambda: bad.write_bytes(whole.replace(b'"shape"', b'"shape ', 1)),
            "not a safetensors file": lambda: bad.write_bytes(b""),
            "version 2": lambda: trainee.write(bad, tensors, {"arenac.checkpoint": "2"}),
            "no tensor 'optimizer.step'": lambda: trainee.write(bad, fewer, ours),
            "no state 'more'": lambda: trainee.write(bad, {**tensors, "more": np.ones(1)}, ours),
            "none of the model's weights": lambda: trainee.write(bad, {"other": np.ones(1)}),
            r"'head.weight' is float32\[20,4\] in the file, and float32\[4,20\]": lambda: (
                trainee.write(bad, {"head.weight": WEIGHTS["head.weight"].T})
            ),
            "No such file": bad.unlink,
        }
        for message, make in cases.items():
            make()
            refusal = self.refusal("--resume", bad, "--save", self.file)
            self.assertRegex(refusal, "bad: .*" + message)
        self.assertEqual(self.file.read_bytes(), whole)

    def test_a_bad_destination_is_refused_before_any_step(self):
        self.assertIn("not a safetensors file", self.refusal("--save", self.program.model))
        self.assertIn("No such file", self.refusal("--save", self.folder / "no" / "file"))

    def test_weights_that_overflow_do_not_replace_a_checkpoint(self):
        before = self.saved()
        huge = "--learning-rate", 1e30, "--weight-decay", 1e30
        self.assertIn("no longer finite", self.refusal(*huge, "--save", self.file))
        self.assert_same(trainee.read(self.file)[0], before)
        self.assertEqual(os.listdir(self.folder), [self.file.name])


class Loop(Training):
    def setUp(self):
        super().setUp()
        self.data = "--data", self.batch(0, 22)

    def epochs(self, *options):
        return json.loads(self.program.run(*self.data, *options, "--json").stdout)["epochs"]

    def start(self, *options, **keywords):
        words = [self.program.path, *self.data, "--epochs", 10**7, "--save", self.file, *options]
        keywords.setdefault("stdout", subprocess.PIPE)
        process = subprocess.Popen(list(map(str, words)), stderr=subprocess.PIPE, **keywords)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def test_an_epoch_in_order_is_its_batches_with_a_short_last_one(self):
        sets = self.scratch()
        for k in range(3):
            (sets / f"test_data_set_{k}").symlink_to(self.batch(8 * k, 8 * k + 8))
        wanted = self.saved("--data-sets", sets, "--output-dir", sets / "out")
        self.assert_same(self.saved(*self.data, "--epochs", 1, "--in-order"), wanted)
        losses = [np.load(sets / f"out/test_data_set_{k}/output_0.npy") for k in range(3)]
        (epoch,) = self.epochs("--epochs", 1, "--in-order")
        self.assertAlmostEqual(epoch["loss"], np.average(losses, weights=[8, 8, 6]), 6)

    def test_shuffling_takes_each_sample_once_and_follows_the_seed(self):
        still = [epoch["loss"] for epoch in self.epochs("--epochs", 3, "--learning-rate", 0)]
        (ordered,) = self.epochs("--epochs", 1, "--learning-rate", 0, "--in-order")
        np.testing.assert_allclose(still, ordered["loss"], 1e-6)
        runs = [self.epochs("--epochs", 20, "--seed", seed)[-1]["loss"] for seed in (1, 1, 2)]
        self.assertEqual(runs[0], runs[1])
        self.assertNotEqual(runs[0], runs[2])
        self.assertLess(runs[0], still[0] / 10)

    def test_schedules(self):
        shapes = {"constant": lambda t: 1, "linear": lambda t: 1 - t}
        shapes["cosine"] = lambda t: (1 + math.cos(math.pi * t)) / 2
        for name, shape in shapes.items():
            epochs = self.epochs("--epochs", 4, "--schedule", name, "--warmup", 4)
            wanted = [3 / 4] + [shape((step - 4) / 8) for step in (5, 8, 11)]
            np.testing.assert_allclose([e["learning_rate"] / 0.05 for e in epochs], wanted, 1e-6)

    def test_resuming_within_an_epoch_gives_the_same_file(self):
        course = "--schedule", "cosine", "--warmup", 2, "--seed", -7, "--learning-rate", 0.02
        self.saved(*self.data, "--epochs", 4, *course)
        whole = self.file.read_bytes()
        part = self.saved(*self.data, "--epochs", 4, *course, "--steps", 5)
        self.assertEqual(part["optimizer.step"], 5)
        self.saved(*self.data, "--epochs", 4, "--resume", self.file)
        self.assertEqual(self.file.read_bytes(), whole)
        fewer = "--data", self.batch(0, 9), "--epochs", 9, "--resume", self.file
        self.assertIn("made on 22 samples, and these are 9", self.refusal(*fewer))

    def test_a_signal_ends_it_with_a_checkpoint_to_go_on_from(self):
        process = self.start()
        self.assertRegex(process.stdout.readline(), rb"^epoch 1/10000000  step 3/30000000  loss")
        process.terminate()
        self.assertIn(b"--resume goes on", process.communicate()[1])
        self.assertEqual(process.returncode, -signal.SIGTERM)
        stopped = self.file.read_bytes()
        steps = trainee.read(self.file)[0]["optimizer.step"]
        self.saved(*self.data, "--epochs", 10**7, "--steps", steps)
        self.assertEqual(self.file.read_bytes(), stopped)

    def test_a_kill_leaves_the_last_checkpoint_whole_and_one_other_file_at_most(self):
        for pause in range(4):
            process = self.start("--save-every", 1)
            process.stdout.readline()
            time.sleep(pause * 0.003)
            process.kill()
            process.wait()
            self.program.run("--resume", self.file)
            self.assertLessEqual(len(os.listdir(self.folder)), 2)

    def test_a_terminal_has_one_line_rewritten(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        many = np.zeros((10**5, 3, 4, 4), "f2"), np.zeros(10**5, "i1")
        self.data = "--data", self.program.data(many)
        self.start("--dim", "batch=1", stdout=theirs)
        os.close(theirs)
        shown = b""
        while b"\r\x1b[K" not in shown:
            shown += os.read(ours, 1000)
        self.assertRegex(shown, rb"^epoch 1/\d+  step \d+/\d+  loss [^\n]* samples/s\r\x1b\[K")

    def test_a_loss_that_is_not_finite_stops_it_and_spares_the_checkpoint(self):
        images = SAMPLES[0].copy()
        images[20] = np.nan
        options = "--epochs", 1, "--in-order"
        wanted = self.saved(*self.data, *options, "--steps", 2)
        spoilt = "--data", self.program.data([images, SAMPLES[1]]), "--save-every", 1
        message = self.refusal(*spoilt, *options, "--save", self.file)
        self.assertRegex(message, "training step 3, in epoch 1: .*the loss is not finite")
        self.assert_same(trainee.read(self.file)[0], wanted)

    def test_memory_does_not_grow_with_the_samples(self):
        def peak(count):
            data = self.program.data([np.zeros((count, 3, 4, 4), "f4"), np.zeros(count, "i8")])
            options = "--epochs", 1, "--steps", 1000, "--memory", "--json"
            return json.loads(self.program.run("--data", data, *options).stdout)["peak_rss_bytes"]

        self.assertLess(peak(10**5), peak(8000) + (1 << 20))

    def test_refusals(self):
        images, labels = SAMPLES
        for message, arrays in {
            "21 rows, and there are 22 samples": [images, labels[1:]],
            "axis 1 is 2, and must be 3": [images[:, :2], labels],
            "ascontiguousarray": [np.asfortranarray(images), labels],
            "no samples": [images[:0], labels[:0]],
        }.items():
            self.assertIn(message, self.refusal("--epochs", 1, "--data", self.program.data(arrays)))
        for message, options in {
            "needs the samples": ["--epochs", 1],
            "--warmup needs --epochs": ["--warmup", 1],
            "--save-every needs --save": ["--epochs", 1, "--save-every", 1],
            "constant, cosine or linear": ["--schedule", "wavy"],
        }.items():
            self.assertIn(message, self.refusal(*options, status=2))


class Memory(Training):
    def test_categories_add_up_and_agree_with_the_plan(self):
        report = json.loads(self.program.run("--memory", "--json").stdout)
        peak, plan = report["categories"], self.program.plan()
        in_arena = {"activations", "weight_gradients", "activation_gradients", "workspace"}
        self.assertEqual(set(peak["planned"]), in_arena | {"weights", "optimizer"})
        self.assertEqual(sum(peak["planned"][name] for name in in_arena), plan["live_peak_bytes"])
        weights = sum(array.nbytes for array in WEIGHTS.values())
        self.assertEqual(peak["actual"]["optimizer"], weights + 4 * 8)
        for live, step in zip(report["live_bytes"], report["categories_by_step"], strict=True):
            self.assertEqual(sum(step["planned"][name] for name in in_arena), live["planned"])
            self.assertEqual(sum(step["actual"][name] for name in in_arena), live["observed"])
        phases = [row["phase"] for row in report["categories_by_phase"]]
        self.assertEqual(phases, ["forward", "backward", "update"])
        layers = {row["module"]: row for row in report["categories_by_layer"]}
        self.assertEqual(layers["conv"]["actual"]["weights"], WEIGHTS["conv.weight"].nbytes)
        self.assertGreater(layers["conv"]["actual"]["weight_gradients"], 0)

    def test_the_tables_and_both_traces_name_categories_and_phases(self):
        text = self.program.run("--memory", "--trace", "--chrome-trace", self.file).stdout
        self.assertRegex(text, r"\nALLOC: .* category=activations phase=forward module=conv\n")
        self.assertRegex(text, r"\nFREE: .* category=weight_gradients phase=update")
        self.assertRegex(text, r"\nactivation gradients( +[\d.]+){6}\n")
        self.assertLessEqual(max(map(len, text[text.index("\nbytes") :].splitlines())), 80)
        events = json.loads(self.file.read_text())["traceEvents"]
        counters = [event["args"] for event in events if event["name"] == "category"]
        self.assertEqual(counters[-1]["activations"], 0)
        self.assertGreater(max(counter["weight_gradients"] for counter in counters), 0)
        phases = [(event["ph"], event["name"]) for event in events if event.get("cat") == "phase"]
        self.assertEqual(phases[0], ("b", "forward"))
        self.assertEqual([("e", name) for _, name in phases[::2]], phases[1::2])


class Emulated(Checkpoints):
    target = "--target", "cuda", "--emulate"

    def test_the_loop_replays_its_steps_under_a_schedule(self):
        options = "--data", self.batch(0, 22), "--epochs", 3, "--schedule", "cosine"
        got = self.saved(*options)
        self.program = trainee.compiled(trainee.model, *trainee.FLAGS)
        for name, array in self.saved(*options).items():
            np.testing.assert_allclose(got[name], array, 1e-3, 1e-5, err_msg=name)


if __name__ == "__main__":
    unittest.main()
