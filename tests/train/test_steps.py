"""Whole training steps of small models, against reference.py."""

import ctypes
import json
import os
import unittest

import numpy as np
import reference
import support
from arenac_model import Launch, Model, ModelError
from onnx import helper
from reference import IGNORED, AdamW, Sgd
from support import make_graph, make_model, node, random
from test_cuda import Device


class Trainer(Model):
    def __init__(self, folder, model, *options):
        self.program = support.Program(folder, model, "--emit", "lib", "--name", "net", *options)
        super().__init__(str(self.program.path), "net")

    def step(self, *batch):
        (loss,) = self.run(*batch).values()
        return loss.item()

    def set(self, name, value):
        self.check("set", name.encode(), ctypes.c_double(value))

    def saved(self):
        path = self.program.folder / "saved.safetensors"
        self.check("save", os.fsencode(path), 0)
        return reference.read_checkpoint(path)


class EmulatedTrainer(Trainer):
    """Its tensors keep their addresses, so every step but the first replays a graph."""

    def __init__(self, folder, model, *options):
        super().__init__(folder, model, *options)
        self.device = Device(self.program.path / "libnet.so")
        self.places = [self.device.allocate(t.bytes) for t in (*self.inputs, *self.outputs)]

    def step(self, *batch):
        *inputs, loss = self.places
        for place, array in zip(inputs, batch):
            self.device.upload(place, array)
        self.enqueue(Launch((ctypes.c_void_p * len(inputs))(*inputs), (ctypes.c_void_p * 1)(loss)))
        self.wait()
        return self.device.download(loss, np.zeros(1, np.float32)).item()


# The tagger has a table that is read twice, one that is also the head, one that is shorter than its
# list of rows, and a weight with a second name.
WORDS, CLASSES, LENGTH, WIDTH = 40, 5, 3, 3
TAGGER_WEIGHTS = {
    "words": random(WORDS, WIDTH),
    "tags": random(CLASSES, WIDTH),
    "kinds": random(2, WIDTH),
    "mix": random(WIDTH, WIDTH),
    "bias": random(WIDTH),
}


def tagger_batch(seed, size=2):
    rng, shape = np.random.default_rng(seed), (size, LENGTH)
    words, others = rng.integers(-3, 4, (2, *shape)) * (seed + 1)
    labels = rng.integers(CLASSES, size=shape)
    labels[0, 1] = IGNORED
    return words, others, rng.integers(CLASSES, size=(size, 1)), rng.integers(2, size=shape), labels


def tagger():
    nodes = [
        node("Gather", "words word", "a"),
        node("Gather", "words other", "b"),
        node("Gather", "tags tag", "c"),
        node("Gather", "kinds kind", "d"),
        node("Mul", "a b", "ab"),
        node("Sum", "ab a c d", "x"),
        node("Identity", "mix", "mix_again"),
        node("MatMul", "x mix", "h"),
        node("Tanh", "h", "t"),
        node("MatMul", "t mix_again", "u"),
        node("Add", "u bias", "v"),
        node("Transpose", "v", "features", perm=[0, 2, 1]),
        node("MatMul", "tags features", "scores"),
    ]
    inputs = dict(zip(("word", "other", "tag", "kind"), tagger_batch(0)))
    model = make_model(nodes, inputs, ["scores"], TAGGER_WEIGHTS)
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def tagger_loss(w, word, other, tag, kind, labels):
    x = w["words"][word] * (w["words"][other] + 1) + w["tags"][tag] + w["kinds"][kind]
    v = np.tanh(x @ w["mix"]) @ w["mix"] + w["bias"]
    return reference.cross_entropy(w["tags"] @ v.transpose(0, 2, 1), labels)


LAYER_WEIGHTS = {"w": random(4, 3), "b": random(3)}
LAYER_NODES = (node("Gemm", "x w b", "z"), node("Sigmoid", "z", "p"))


def layer():
    return make_model(LAYER_NODES, {"x": random(5, 4)}, ["p"], LAYER_WEIGHTS)


def layer_output(w, x):
    return reference.sigmoid(x @ w["w"] + w["b"])


def layer_batch(seed):
    return random(5, 4, seed=seed), np.random.default_rng(seed).random((5, 3), np.float32)


class Case(support.Case):
    def trainer(self, model, options):
        kind = EmulatedTrainer if "--emulate" in options else Trainer
        trainer = kind(self.scratch(), model, *options.split())
        self.addCleanup(trainer.close)
        return trainer

    def expect(self, trainer, losses, expected):
        np.testing.assert_allclose(losses, expected[0], rtol=1e-4)
        saved = trainer.saved()
        for name, wanted in expected[1].items():
            np.testing.assert_allclose(saved[name], wanted, rtol=1e-3, atol=1e-5, err_msg=name)
        return saved

    def expect_no_change(self, trainer, batch, message):
        before = trainer.saved()
        with self.assertRaisesRegex(ModelError, message):
            trainer.step(*batch)
        np.testing.assert_equal(trainer.saved(), before)

    def spoil_tagger(self, trainer):
        for slot, bad, message in (
            (0, WORDS, "an index into axis 0 of words"),
            (4, CLASSES, "a label is out of range, which is 0 to 4"),
            (4, -1, "a label is out of range"),
        ):
            batch = tagger_batch(9)
            batch[slot][1, 2] = bad
            self.expect_no_change(trainer, batch, message)
        *inputs, labels = tagger_batch(9)
        self.expect_no_change(trainer, (*inputs, labels * 0 + IGNORED), "the loss is not finite")

    def check_tagger(self, options, optimizer, trained=TAGGER_WEIGHTS, sizes=(2,) * 4, **stages):
        """Steps that fail come between the good ones."""
        dim = "1..3" if len(set(sizes)) > 1 else "2"
        trainer = self.trainer(tagger(), f"--train cross-entropy --dim batch={dim} {options}")
        batches, losses = [tagger_batch(i, size) for i, size in enumerate(sizes)], []
        for batch in batches:
            losses.append(trainer.step(*batch))
            self.spoil_tagger(trainer)
        wanted = reference.train(tagger_loss, TAGGER_WEIGHTS, trained, batches, optimizer, **stages)
        return trainer, self.expect(trainer, losses, wanted)

    def check_dropout(self, options=""):
        """The loss is the sum of dropout(w), so a step takes 1 / (1 - ratio) from what it kept."""
        nodes = [
            node("Dropout", "w ratio on", "a"),
            node("Dropout", "v ratio on", "b"),
            node("Add", "a b", "both"),
            node("ReduceSum", "both", "loss", keepdims=0),
        ]
        ones = np.ones((4, 50, 100), np.float32)
        weights = {"w": ones, "v": ones, "ratio": np.float32(0.75), "on": np.bool_(True)}
        model = make_model(nodes, {}, ["loss"], weights)
        trainer = self.trainer(model, f"--train loss --learning-rate 0.25 {options}")
        masks, before = [], np.stack([ones, ones])
        for seed in (0, 0, 1):
            trainer.set("random.seed", seed)
            loss, saved = trainer.step(), trainer.saved()
            after = np.stack([saved["w"], saved["v"]])
            kept = before - after
            self.assertEqual(set(kept.flat), {0, 1})
            self.assertEqual(loss, 4 * (before * kept).sum())
            masks.extend(kept.reshape(2, -1))
            before = after
        self.assertEqual(saved["random.offset"], 3)
        self.assertLess(trainer.description.resident_bytes, ones.size)
        return np.array(masks)


class Quick(Case):
    def test_adamw_with_sizes_that_vary(self):
        options = "--optimizer adamw --learning-rate 0.02 --betas 0.8,0.9 --epsilon 1e-3"
        self.check_tagger(options, AdamW(0.02, 0.01, (0.8, 0.9), 1e-3), sizes=(3, 1, 2, 3))

    def test_bce_accumulated_and_then_with_other_settings(self):
        trainer = self.trainer(layer(), "--train bce --accumulate 2 --momentum 0.5")
        settings = {"learning_rate": 0.3, "momentum": 0.7, "weight_decay": 0.1}
        for name, value in settings.items():
            trainer.set(name, value)
        batches, losses = [layer_batch(i) for i in range(5)], []
        for x, labels in batches:
            losses.append(trainer.step(x, labels))
            self.expect_no_change(trainer, (x * np.nan, labels), "the loss is not finite")
            self.expect_no_change(trainer, (x, labels + 1), "a label is out of range")

        def loss(w, x, labels):
            return reference.bce(layer_output(w, x), labels)

        optimizer = Sgd(*settings.values())
        wanted = reference.train(loss, LAYER_WEIGHTS, LAYER_WEIGHTS, batches, optimizer, 2)
        self.expect(trainer, losses, wanted)

    def test_dropout_draws_anew_and_its_gradient_has_the_same_mask(self):
        masks = self.check_dropout()
        np.testing.assert_allclose(masks.mean(1), 0.25, atol=0.015)
        shifted = [np.roll(masks[0], distance) for distance in (1, 2, 100, 5000)]
        correlations = np.corrcoef([*masks, *shifted])
        np.testing.assert_allclose(correlations, np.eye(len(correlations)), atol=0.035)


class Thorough(Case):
    def test_momentum_of_clipped_gradients(self):
        options = "--learning-rate 0.1 --momentum 0.9 --weight-decay 0.05 --clip-norm 4"
        self.check_tagger(options, Sgd(0.1, 0.9, 0.05), clip_norm=4)

    def check_recurrent(self, options, dtype=np.float32):
        """An LSTM and then a GRU, whose gates are rearranged as PyTorch's exporter does it."""
        hidden, nodes, weights, numbers = 2, [], {}, {"zero": np.int64([0]), "one": np.int64([1])}
        numbers |= {f"at{i}": np.int64([i * hidden]) for i in range(5)}
        for op, x, spans in (("LSTM", "x", "01 34 13"), ("GRU", "LSTM.y", "12 01 23")):
            rows = (4 if op == "LSTM" else 3) * hidden
            for part in ("w", "r", "b", "c"):
                name, shape = f"{op}.{part}", (rows, hidden) if part in "wr" else (rows,)
                weights[name] = random(*shape, seed=len(weights), dtype=dtype)
                pieces = [f"{name}{span}" for span in spans.split()]
                nodes += [node("Slice", f"{name} at{p[-2]} at{p[-1]} zero", [p]) for p in pieces]
                nodes.append(node("Concat", pieces, f"{name}.onnx", axis=0))
            nodes.append(node("Concat", f"{op}.b.onnx {op}.c.onnx", f"{op}.bc.onnx", axis=0))
            nodes += [
                node("Unsqueeze", f"{op}.{p}.onnx zero", f"{op}.{p}1") for p in ("w", "r", "bc")
            ]
            how = {"hidden_size": hidden} | ({"linear_before_reset": 1} if op == "GRU" else {})
            nodes.append(node(op, f"{x} {op}.w1 {op}.r1 {op}.bc1", f"{op}.all", **how))
            nodes.append(node("Squeeze", f"{op}.all one", f"{op}.y"))
        inputs = {"x": random(4, 3, hidden, dtype=dtype)}
        model = make_model(nodes, inputs, ["GRU.y"], weights | numbers)
        options += " --train mse --learning-rate 0.5 --dump-ir gradient"
        trainer = self.trainer(model, options)
        self.assertRegex(trainer.program.log, r"lstm pytorch_gates(.|\n)*gru pytorch_gates")

        def loss(w, x, labels):
            x = reference.lstm(x, *(w[f"LSTM.{part}"] for part in "wrbc"))
            return reference.mse(reference.gru(x, *(w[f"GRU.{part}"] for part in "wrbc")), labels)

        batches = [random(2, 4, 3, hidden, seed=i, dtype=dtype) for i in range(2)]
        losses = [trainer.step(*batch) for batch in batches]
        self.expect(trainer, losses, reference.train(loss, weights, weights, batches, Sgd(0.5)))

    def test_recurrent_layers_read_pytorchs_weights_where_they_lie(self):
        self.check_recurrent("")
        self.check_recurrent("", np.float64)  # which decomposes

    def test_plain_sgd_leaves_other_rows_alone(self):
        trainer, saved = self.check_tagger("--learning-rate 0.1", Sgd(0.1))
        np.testing.assert_array_equal(saved["words"][13:27], TAGGER_WEIGHTS["words"][13:27])
        for absent in ("momentum", "weight_decay"):
            self.assertRaises(ModelError, trainer.set, absent, 0.5)

    def test_decay_without_momentum(self):
        self.check_tagger("--learning-rate 0.1 --weight-decay 0.2", Sgd(0.1, 0, 0.2))

    def test_momentum_of_repeated_rows(self):
        self.check_tagger("--learning-rate 0.1 --momentum 0.9 --threads 2", Sgd(0.1, 0.9))

    def test_adamw_by_default(self):
        self.check_tagger("--optimizer adamw", AdamW())

    def test_adamw_accumulated_and_clipped(self):
        options = "--optimizer adamw --learning-rate 0.02 --accumulate 2 --clip-norm 0.5"
        self.check_tagger(options, AdamW(0.02), accumulate=2, clip_norm=0.5)

    @unittest.skipUnless(os.environ.get("HAS_EMULATOR"), "needs CUDA's headers")
    def test_on_the_emulator(self):
        cuda = "--target cuda --emulate"
        self.check_tagger(f"--optimizer adamw --clip-norm 1 {cuda}", AdamW(), clip_norm=1)
        np.testing.assert_array_equal(self.check_dropout(cuda), self.check_dropout())
        self.check_recurrent(cuda)

    def test_without_optimisations(self):
        options = "--optimizer adamw --disable simplify,elementwise,epilogue,schedule,reuse"
        self.check_tagger(options, AdamW())

    def test_only_what_is_named_is_trained(self):
        options = "--learning-rate 0.1 --trainable *_again,k*"
        _, saved = self.check_tagger(options, Sgd(0.1), ["mix", "kinds"])
        self.assertFalse({"words", "tags", "bias"} & set(saved))

    def test_dropout_is_the_same_however_it_is_run(self):
        other = self.check_dropout("--threads 3 --max-arena min")
        np.testing.assert_array_equal(self.check_dropout(), other)

    def test_bce_has_pytorchs_bounds(self):
        start = np.float32([0, 1, 0, 1e-20])
        model = make_model([node("Identity", "p", "y")], {}, ["y"], {"p": start})
        trainer = self.trainer(model, "--train bce --learning-rate 1e-12")
        loss = trainer.step(np.float32([1, 0, 0, 1]))
        self.assertAlmostEqual(loss, (200 - np.log(1e-20)) / 4, 4)
        np.testing.assert_allclose(trainer.saved()["p"], [0.25, 0.75, 0, 0.25], rtol=1e-6)

    def test_a_gradient_that_is_not_finite_stops_a_clipped_step(self):
        model = make_model([node("Log", "w", "y")], {}, ["y"], {"w": np.float32([2e-38, 1])})
        trainer = self.trainer(model, "--train mse --clip-norm 1")
        self.expect_no_change(trainer, [np.float32([1, 2])], "norm of the gradients is not finite")

    def test_a_carried_state_is_an_input_without_a_gradient(self):
        nodes = [node("Add", "given memory", "x"), *LAYER_NODES, node("Neg", "x", "next")]
        inputs = {"given": random(5, 4), "memory": random(5, 4)}
        model = make_model(nodes, inputs, ["p", "next"], LAYER_WEIGHTS)
        trainer = self.trainer(model, "--train mse --learning-rate 0.5 --state next=memory")
        batches, losses, memory = [], [], 0
        for given, labels in map(layer_batch, range(3)):
            losses.append(trainer.step(given, labels))
            batches.append((given + memory, labels))
            memory = -(given + memory)

        def loss(w, x, labels):
            return reference.mse(layer_output(w, x), labels)

        wanted = reference.train(loss, LAYER_WEIGHTS, LAYER_WEIGHTS, batches, Sgd(0.5))
        self.expect(trainer, losses, wanted)

    def test_weights_that_a_loop_and_a_function_read(self):
        body = make_graph(
            [node("Identity", "go", "again"), node("Layer", "h w", "g", domain="local")],
            {"i": np.int64(0), "go": np.bool_(True), "h": random(5, 3)},
            ["again", "g"],
        )
        nodes = [node("Loop", ["trips", "", "x"], "y", body=body)]
        weights = {"w": random(3, 3)}
        model = make_model(nodes, {"x": random(5, 3)}, ["y"], {**weights, "trips": np.int64(40)})
        inner = [node("MatMul", "a m", "z"), node("Sigmoid", "z", "out")]
        opsets = model.opset_import
        model.functions.append(
            helper.make_function("local", "Layer", ["a", "m"], ["out"], inner, opsets)
        )
        opsets.append(helper.make_opsetid("local", 1))
        trainer = self.trainer(model, "--train mse --learning-rate 0.5")

        def loss(w, x, labels):
            for _ in range(40):
                x = layer_output({**w, "b": 0}, x)
            return reference.mse(x, labels)

        batches = [(random(5, 3, seed=i), layer_batch(i)[1]) for i in range(3)]
        losses = [trainer.step(*batch) for batch in batches]
        self.expect(trainer, losses, reference.train(loss, weights, weights, batches, Sgd(0.5)))

    def test_statistics_move_once_for_each_use_or_not_at_all(self):
        nodes = [
            node("BatchNormalization", "x s b mean var", "y m1 v1", training_mode=1, momentum=0.8),
            node("BatchNormalization", "y s b mean var", "z m2 v2", training_mode=1, momentum=0.8),
            node("BatchNormalization", "z s b fixed_mean fixed_var", "out"),
        ]
        trained = {"s": random(3), "b": random(3, seed=1)}
        moving = {"mean": random(3, seed=2), "var": np.float32([1, 2, 3])}
        weights = {**trained, **moving, **{f"fixed_{k}": v for k, v in moving.items()}}
        model = make_model(nodes, {"x": random(5, 3)}, ["out"], weights)
        trainer = self.trainer(model, "--train mse --learning-rate 0.1")

        def normalized(w, x, mean, variance):
            return (x - mean) / np.sqrt(variance + 1e-5) * w["s"] + w["b"]

        def loss(w, x, labels):
            for _ in range(2):
                x = normalized(w, x, x.mean(0), x.var(0))
            return reference.mse(normalized(w, x, w["fixed_mean"], w["fixed_var"]), labels)

        x, labels = random(5, 3), random(5, 3, seed=1)
        self.expect_no_change(trainer, (x, labels * np.inf), "the loss is not finite")
        wanted = reference.train(loss, weights, trained, [(x, labels)], Sgd(0.1))
        for seen in (x, normalized(weights, x, x.mean(0), x.var(0))):
            moving["mean"] = 0.8 * moving["mean"] + 0.2 * seen.mean(0)
            moving["var"] = 0.8 * moving["var"] + 0.2 * seen.var(0, ddof=1)
        wanted[1].update(moving)
        saved = self.expect(trainer, [trainer.step(x, labels)], wanted)
        self.assertNotIn("fixed_mean", saved)

    def test_initialize_draws_by_each_role(self):
        nodes = [
            node("Gather", "table word", "e"),
            node("LayerNormalization", "e scale shift", "n"),
            node("Conv", "n filters filter_bias", "c"),
            node("PRelu", "c slope", "r"),
            node("LSTM", "r W R B", "l", hidden_size=25),
            node("MatMul", "l head", "m"),
            node("Add", "m head_bias", "y"),
        ]
        bounds = {
            "filters": ((200, 4, 4), 1 / 4),
            "filter_bias": ((200,), 1 / 4),
            "W": ((1, 100, 7), 1 / 5),
            "R": ((1, 100, 25), 1 / 5),
            "B": ((1, 200), 1 / 5),
            "head": ((25, 200), 1 / 5),
            "head_bias": ((200,), 1 / 5),
        }
        filled = {"scale": ((10,), 1), "shift": ((10,), 0), "slope": ((7,), 0.25)}
        shapes = {"table": (300, 10), **{k: v[0] for k, v in (bounds | filled).items()}}
        weights = {name: np.full(shape, 7, np.float32) for name, shape in shapes.items()}
        model = make_model(nodes, {"word": np.zeros((2, 4), np.int64)}, ["y"], weights)
        saved = self.trainer(model, "--train mse --initialize 1").saved()
        for name, (_, bound) in bounds.items():
            ends = saved[name].min(), saved[name].max()
            np.testing.assert_allclose(ends, (-bound, bound), rtol=0.1, err_msg=name)
        for name, (_, number) in filled.items():
            np.testing.assert_array_equal(saved[name], number)
        np.testing.assert_allclose([saved["table"].mean(), saved["table"].std()], [0, 1], atol=0.06)
        other = self.trainer(model, "--train mse --initialize 2").saved()
        self.assertFalse((other["head"] == saved["head"]).all())

    def test_verify_compares_the_forward_pass(self):
        path = self.scratch() / "model.onnx"
        path.write_bytes(layer().SerializeToString())
        self.assertIn("agree", support.arenac("verify", path, "--train", "bce").stdout)

    def test_an_embeddings_gradient_is_never_dense(self):
        weights = {"table": np.zeros((20000, 16), np.float32)}
        inputs = {"word": np.zeros(8, np.int64)}
        path = self.scratch() / "model.onnx"
        model = make_model([node("Gather", "table word", "y")], inputs, ["y"], weights)
        path.write_bytes(model.SerializeToString())
        for options in ("", "--momentum 0.9 --weight-decay 0.1", "--optimizer adamw --clip-norm 1"):
            done = support.arenac("plan", path, "--json", "--train", "mse", *options.split())
            self.assertLess(json.loads(done.stdout)["arena_bytes"], weights["table"].nbytes / 10)


if __name__ == "__main__":
    unittest.main()
