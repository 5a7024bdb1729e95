"""States and training steps from Python."""

import unittest

import arenac
import decoder
import numpy as np
import onnx
import support
from common import WEIGHTS, Case, assert_close, linear, parse
from decoder import CAPACITY, CHUNK, TURNS, Reference

X, TARGET = support.random(6, 8), support.random(6, 4)


class Conversation(Case):
    OPTIONS = {}

    def setUp(self):
        dims = {"batch": 1, "new": (1, CHUNK), "past": (0, CAPACITY)}
        state = {"present.*": "past.*"}
        self.model = self.session(decoder.model(), dims=dims, state=state, **self.OPTIONS)

    def converse(self, session, turns, after=()):
        for arrays, expected in map(Reference(after).take, turns):
            assert_close(session(*arrays), expected)

    def test_it_grows_and_is_cut_back(self):
        self.converse(self.model, TURNS)
        self.assertEqual((self.model.state_length(), self.model.state_capacity()), (8, CAPACITY))
        self.assertEqual(self.model.clone().state_length("past"), 0)
        self.model.truncate_state(4)
        self.converse(self.model, [[7, 7, 7], [8]], after=TURNS[:1])
        self.model.reset()
        self.converse(self.model, [[1] * 4] * 3)
        with self.assertRaisesRegex(arenac.InputError, "capacity of 12"):
            self.model(*decoder.inputs([1], CAPACITY))

    def test_another_session_goes_on_from_a_file(self):
        path, other = self.scratch() / "chat.safetensors", self.model.clone()
        self.converse(self.model, TURNS[:2])
        self.model.save_state(path)
        other.load_state(path)
        self.converse(other, TURNS[2:], after=TURNS[:2])
        self.assertRaises(arenac.RunError, other.load_state, path.with_name("none"))


def stepped(weights, rate):
    """The loss of x @ weights against the target, and the weights after a step of SGD."""
    error = X @ weights - TARGET
    return np.mean(error**2), weights - rate * X.T @ (2 * error / error.size)


class Training(Case):
    OPTIONS = {}

    def setUp(self):
        """The file has the weights transposed, as PyTorch's has."""
        text = "g (float[6, 8] x) => (float[6, 4] y) { y = Gemm<transB = 1>(x, w) }"
        model = parse(text, w=WEIGHTS.T.copy())
        self.trainer = self.session(model, train="mse", learning_rate=0.1, **self.OPTIONS)

    def test_steps_follow_the_learning_rate(self):
        weights = WEIGHTS
        self.assertAlmostEqual(self.trainer.learning_rate, 0.1)
        for rate in 0.1, 0.02, 0.3:
            self.trainer.learning_rate = rate
            loss, weights = stepped(weights, rate)
            assert_close(self.trainer.step(X, labels=TARGET), loss)
        assert_close(self.trainer.state_dict()["w"], weights.T)
        self.assertRaisesRegex(arenac.InputError, "finite", self.trainer.step, X * np.nan, TARGET)
        assert_close(self.trainer.state_dict()["w"], weights.T)
        self.trainer.reset()
        assert_close(self.trainer.state_dict()["w"], WEIGHTS.T)

    def test_it_is_saved_as_a_checkpoint_and_as_onnx(self):
        folder, (_, weights) = self.scratch(), stepped(WEIGHTS, 0.1)
        self.trainer.step(X, TARGET)
        self.trainer.save_checkpoint(folder / "net.safetensors")
        other = self.trainer.clone()
        other.load_checkpoint(folder / "net.safetensors")
        other.save_onnx(folder / "net.onnx")
        (saved,) = onnx.load(folder / "net.onnx").graph.initializer
        assert_close(onnx.numpy_helper.to_array(saved), weights.T)
        self.assertEqual(other.step(X, TARGET), self.trainer.step(X, TARGET))


class Sources(Case):
    def test_a_model_that_has_changed_is_not_saved_with_the_weights(self):
        path = self.scratch() / "model.onnx"
        onnx.save(linear(), path)
        trainer = self.session(path, dims={"batch": 1}, train="mse")
        onnx.save(linear(-WEIGHTS), path)
        self.assertRaisesRegex(arenac.CompileError, "no longer", trainer.save_onnx, f"{path}2")

    def test_it_says_that_it_has_no_state(self):
        session = self.session(linear(), dims={"batch": 1})
        self.assertRaisesRegex(arenac.RunError, "no state", session.state_length)
        self.assertNotIsInstance(session, arenac.Trainer)


if __name__ == "__main__":
    unittest.main()
