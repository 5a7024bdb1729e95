"""A training step as a library, through examples/arenac_model.py."""

import unittest

import arenac_model
import numpy as np
import support
import trainee
from trainee import SAMPLES, WEIGHTS

BATCH = [array[:6] for array in SAMPLES]
BAD_ARGUMENT, BAD_INPUT, BAD_CHECKPOINT = 1, 3, 9


class Training(support.Case):
    def setUp(self):
        flags = *trainee.FLAGS, "--emit", "lib", "--name", "net"
        self.library = self.shared(trainee.model(), *flags).path
        self.model = self.enterContext(arenac_model.Trainer(str(self.library), "net"))
        self.file = self.scratch() / "saved.safetensors"

    def state(self):
        self.model.save(self.file)
        return self.file.read_bytes()

    def refusal(self, status, message, function, *arguments):
        with self.assertRaisesRegex(arenac_model.ModelError, message) as caught:
            function(*arguments)
        self.assertEqual(caught.exception.status, status)

    def test_steps_descend_and_a_reset_brings_back_the_start(self):
        start = self.state()
        losses = [self.model.step(*BATCH) for _ in range(5)]
        self.assertLess(losses[-1], losses[0] / 2)
        self.assertEqual(self.model.get("step"), 5)
        self.model.set("momentum", 0.5)
        self.model.reset()
        self.assertEqual(self.state(), start)

    def test_settings(self):
        self.assertEqual(self.model.get("optimizer.learning_rate"), 0.05)
        self.model.set("learning_rate", 0)
        self.assertEqual(self.model.step(*BATCH), self.model.step(*BATCH))
        self.refusal(BAD_ARGUMENT, "it has learning_rate, momentum", self.model.set, "step", 1)
        self.refusal(BAD_ARGUMENT, "finite number", self.model.set, "momentum", np.nan)
        self.refusal(BAD_ARGUMENT, "no such number", self.model.get, "weight")

    def test_loading_goes_on_from_a_checkpoint_or_takes_its_weights(self):
        self.model.step(*BATCH)
        saved = self.state()
        losses = [self.model.step(*BATCH) for _ in range(2)]
        self.assertTrue(self.model.load(self.file).has_optimizer)
        self.assertEqual([self.model.step(*BATCH) for _ in range(2)], losses)
        self.assertEqual(self.model.load(self.file, weights_only=True).loaded, len(WEIGHTS))
        self.assertEqual(self.model.get("step"), 3)
        self.model.save(self.file, weights_only=True)
        self.assertEqual(set(trainee.read(self.file)[0]), set(WEIGHTS))
        self.assertNotEqual(self.state(), saved)

    def test_what_fails_changes_nothing(self):
        other = self.state()
        self.model.step(*BATCH)
        before = self.state()
        self.refusal(BAD_INPUT, "not finite", self.model.step, BATCH[0] * np.nan, BATCH[1])
        self.refusal(BAD_INPUT, "", self.model.step, BATCH[0], BATCH[1] + 1)
        self.file.write_bytes(other[:-1] + bytes([other[-1] ^ 1]))
        self.refusal(BAD_CHECKPOINT, "saved.safetensors: .*damaged", self.model.load, self.file)
        self.assertEqual(self.state(), before)

    def test_states_have_names_and_roles(self):
        roles = self.model.roles()
        self.assertEqual({name for name, role in roles.items() if role == "weight"}, set(WEIGHTS))
        self.assertEqual(roles["optimizer.momentum"], "setting")
        self.assertIn("_ROLE ARENAC_OPTIMIZER", (self.library / "net.h").read_text())


if __name__ == "__main__":
    unittest.main()
