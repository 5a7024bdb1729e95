"""torch modules and tensors. `./dev test-torch` runs it, since PyTorch is a large download."""

import copy
import unittest

import arenac
import numpy as np
import torch
from common import Case
from test_manual import Manual  # noqa: F401, so that its blocks with PyTorch run too
from torch import nn
from torch.export import Dim


def classifier():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 5)
    )


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 16), nn.Linear(16, 3)

    def forward(self, ids, mask):
        hidden = self.embed(ids) * mask[..., None]
        return self.head(hidden.sum(1)), hidden


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.first, self.second = function, nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("count", torch.zeros(1))

    def forward(self, a, b):
        return self.function(self, a, b)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-3, atol=1e-5)


class Modules(Case):
    def test_it_runs_as_in_evaluation_and_is_left_as_it_was(self):
        module, x = classifier(), torch.randn(4, 3, 8, 8)
        module[2].eval()
        session = self.session(module, x, budget="1MiB")
        self.assertEqual([part.training for part in module], [True, True, False, True, True])
        assert_close(session(x), module.eval()(x))
        assert_close(session(x.to(memory_format=torch.channels_last)), module(x))
        self.assertRaisesRegex(arenac.InputError, "detach", session, x.requires_grad_())

    def test_it_is_built_again_only_for_new_weights(self):
        cache, module, x = self.scratch(), classifier().eval(), torch.randn(2, 3, 8, 8)
        for builds, change in (1, 0), (1, 0), (2, 1):
            module[4].bias.data += change
            assert_close(self.session(module, (x,), cache_dir=cache)(x), module(x))
            self.assertEqual(len(list(cache.glob("*/library"))), builds)

    def test_dims_become_ranges(self):
        module, axes = Masked(), {0: Dim("batch", max=8), 1: "length"}
        example = {"ids": torch.ones(2, 5, dtype=torch.int64), "mask": torch.ones(2, 5)}
        shapes = dict.fromkeys(example, axes)
        with self.assertRaisesRegex(arenac.OptionError, "'length' needs a largest size"):
            self.session(module, example, dynamic_shapes=shapes)
        session = self.session(module, example, dynamic_shapes=shapes, dims={"length": (1, 30)})
        self.assertEqual(session.dims, {"batch": (1, 8), "length": (1, 30)})
        for shape in (1, 1), (8, 30), (3, 7):
            feeds = {"ids": torch.randint(50, shape), "mask": torch.rand(shape)}
            for actual, expected in zip(session.run(None, feeds), module(**feeds), strict=True):
                assert_close(actual, expected)

    def test_tensors_are_written_in_place_in_any_type(self):
        module, x = nn.ReLU(), torch.randn(7, dtype=torch.bfloat16)
        session, y = self.session(module, x), torch.empty_like(x)
        names = [port.name for port in session.get_inputs() + session.get_outputs()]
        session.run(None, {names[0]: x}, out={names[1]: y})
        self.assertTrue(torch.equal(y, module(x)))

    def test_training_follows_pytorch_and_goes_back_into_the_module(self):
        module, x, labels = classifier(), torch.randn(4, 3, 8, 8), torch.tensor([0, 3, 1, 4])
        twin = copy.deepcopy(module)
        trainer = self.session(module, x, train="cross-entropy", learning_rate=0.01, momentum=0.9)
        optimizer = torch.optim.SGD(twin.parameters(), lr=0.01, momentum=0.9)
        for _ in range(3):
            loss = nn.functional.cross_entropy(twin(x), labels)
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            assert_close(trainer.step(x, labels), loss)
        trained = {name: torch.from_numpy(array) for name, array in trainer.state_dict().items()}
        self.assertEqual(module.load_state_dict(trained, strict=False).unexpected_keys, [])
        assert_close(module.eval()(x).detach(), twin.eval()(x))

    def test_only_what_requires_a_gradient_is_trained_and_a_tied_weight_once(self):
        class Tied(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)
                self.head.weight = self.embed.weight
                self.frozen, self.unused = nn.Linear(8, 8).requires_grad_(False), nn.Linear(1, 1)
                self.register_buffer("position", torch.randn(8))

            def forward(self, ids):
                return self.head(self.frozen(self.embed(ids) + self.position))

        module, ids = Tied(), torch.tensor([1, 5, 2])
        trainer = self.session(module, ids, train="cross-entropy", learning_rate=0.1)
        trainer.step(ids, ids)
        nn.functional.cross_entropy(module(ids), ids).backward()
        (weight,) = trainer.state_dict().values()
        assert_close(weight, module.head.weight - 0.1 * module.head.weight.grad)

    def test_dropout_draws_anew_in_training(self):
        module, x = (
            nn.Sequential(nn.Linear(8, 64), nn.Dropout(), nn.Linear(64, 1)),
            torch.ones(4, 8),
        )
        for mode, different_losses in (True, 3), (False, 1):
            trainer = self.session(module.train(mode), x, train="mse", learning_rate=0)
            self.assertEqual(len({trainer.step(x, x[:, :1]) for _ in range(3)}), different_losses)

    def test_inputs_stay_apart_and_in_order_and_outputs_have_their_keys(self):
        x, y = torch.randn(2, 3)
        module = Lambda(lambda _, a, b: {"sum": a + b, "skewed": a - 2 * b})
        for example in (x, x), {"b": x, "a": x}:
            session = self.session(module, example)
            assert_close(session.run(["skewed"], {"a": x, "b": y})[0], x - 2 * y)
            assert_close(session(x, y)[1], x - 2 * y)
        negated = torch.randn(3, dtype=torch.cfloat).conj().imag
        self.assertRaisesRegex(arenac.InputError, "resolve_neg", session, negated, y)

    def test_a_range_that_the_trace_does_not_hold_for_is_refused(self):
        module, x = Lambda(lambda _, a, b: a * 2 if a.shape[0] > 4 else a * 3), torch.ones(3, 2)
        varies = {"dynamic_shapes": [{0: "rows"}, None]}
        with self.assertRaisesRegex(arenac.CompileError, "'rows'.* to 4, not from 1 to 8"):
            self.session(module, (x, x), dims={"rows": (1, 8)}, **varies)
        assert_close(
            self.session(module, (x, x), dims={"rows": "1..4"}, **varies)(x[:1], x), 3 * x[:1]
        )
        with self.assertRaisesRegex(arenac.OptionError, "needs a largest size"):
            self.session(module, (x, x), dynamic_shapes=[{0: Dim.AUTO}, None])

    def test_what_autograd_does_not_reach_is_not_trained(self):
        def frozen(self, a, b):
            with torch.no_grad():
                hidden = self.first(a)
            return self.second(hidden + self.first(b).detach())

        x = torch.randn(2, 4)
        trainer = self.session(Lambda(frozen), (x, x), train="mse")
        self.assertEqual(set(trainer.state_dict()), {"second.weight", "second.bias"})
        self.assertRaisesRegex(arenac.RunError, "state_dict", trainer.save_onnx, self.cache / "n")
        both = Lambda(lambda self, a, b: self.first(a) * self.first(b).detach())
        with self.assertRaisesRegex(arenac.CompileError, "'first.weight'.* detach"):
            self.session(both, (x, x), train="mse")
        with self.assertLogs("arenac", "WARNING") as logs:
            self.session(nn.Embedding(5, 2, padding_idx=0), torch.tensor([0, 1]), train="mse")
        self.assertIn("padding_idx", logs.output[0])

    def test_a_write_to_a_buffer_is_refused(self):
        module, x = Lambda(lambda self, a, b: a + self.count.add_(1)), torch.ones(2)
        self.assertRaisesRegex(arenac.CompileError, "buffer 'count'", self.session, module, (x, x))

    def test_what_cannot_be_exported_is_refused(self):
        class Branching(nn.Module):
            def forward(self, x):
                return x if x.sum() > 0 else -x

        self.assertRaisesRegex(arenac.OptionError, "example inputs", self.session, Branching())
        with self.assertRaisesRegex(arenac.CompileError, "PyTorch cannot export"):
            self.session(Branching(), torch.ones(2))


if __name__ == "__main__":
    unittest.main()
