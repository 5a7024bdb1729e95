"""Running a compiled model from Python."""

import concurrent.futures
import multiprocessing
import sys
import threading
import tracemalloc
import unittest

import arenac
import ml_dtypes
import numpy as np
import support
from common import DIGITS, IMAGES, LABELS, WEIGHTS, Case, Foreign, assert_close, linear, parse

X = support.random(3, 8)


class Running(Case):
    def setUp(self):
        self.linear = self.session(linear(), dims={"batch": (0, 50000)})

    def test_the_digits_are_read_from_a_path(self):
        session = self.session(DIGITS / "model.onnx", budget="128KiB", threads=2)
        np.testing.assert_array_equal(session.run(["digits"], {"images": IMAGES})[0], LABELS)
        plan = session.plan
        self.assertLessEqual(plan.arena_bytes + plan.io_bytes + plan.resident_weight_bytes, 1 << 17)
        self.assertLess(plan.resident_weight_bytes, plan.weight_bytes)

    def test_the_ports_are_described_as_in_onnx_runtime(self):
        (x,) = self.linear.get_inputs()
        self.assertEqual((x.name, x.type, x.shape), ("x", "tensor(float)", ["batch", 8]))
        self.assertEqual([port.name for port in self.linear.get_outputs()], ["y", "z"])
        self.assertEqual(self.linear.dims, {"batch": (0, 50000)})

    def test_outputs_come_as_named_at_every_size(self):
        for batch in 3, 0, 1:
            x = X[:batch]
            z, y = self.linear.run(iter("zy"), {"x": x}, None)
            assert_close(y, x @ WEIGHTS)
            assert_close(z, np.maximum(y, 0))
        self.assertEqual(len(self.linear.run(None, input_feed={"x": X})), 2)
        assert_close(self.linear(X)[0], X @ WEIGHTS)

    def test_any_layout_and_plain_numbers_are_taken(self):
        frozen = X.copy()
        frozen.flags.writeable = False
        skewed = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
        arrays = np.asfortranarray(X), np.repeat(X, 2, 0)[::2], X[::-1].copy()[::-1], frozen
        for x in *arrays, *map(Foreign, arrays), skewed, X.tolist():
            assert_close(self.linear(x)[0], X @ WEIGHTS)

    def test_arrays_are_not_copied(self):
        x = support.random(50000, 8)
        y, z = np.empty((2, 50000, 4), np.float32)
        for wrap in np.asarray, Foreign:
            y[:] = 0
            out = {"y": wrap(y), "z": wrap(z)}
            tracemalloc.start()
            results = self.linear.run(None, {"x": wrap(x)}, out=out)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            self.assertLess(peak, y.nbytes / 10)
            self.assertIs(results[0], out["y"])
            assert_close(y, x @ WEIGHTS)

    def test_a_foreign_array_is_let_go(self):
        x = X.copy()
        references = sys.getrefcount(x)
        self.linear(Foreign(x))
        self.assertEqual(sys.getrefcount(x), references)

    def test_mistakes_are_named_and_cost_nothing(self):
        frozen = np.broadcast_to(np.zeros((3, 4), np.float32), (3, 4))
        for cause, names, feeds, out in [
            ("no input 'y'; it has 'x'", None, {"y": X}, None),
            ("lack 'x'", None, {}, None),
            ("maps the inputs' names", None, [X], None),
            ("no output 'q'", ["q"], {"x": X}, None),
            ("input 'x': its type is float64.* float32", None, {"x": X.astype(float)}, None),
            ("its type is >f4", None, {"x": X.astype(">f4")}, None),
            ("input 'x'.*complex64", None, {"x": Foreign(X.astype(np.complex64))}, None),
            ("input 'x': it holds str", None, {"x": "cat"}, None),
            ("input 'x': it holds object", None, {"x": None}, None),
            ("input 'x'", None, {"x": X[0]}, None),
            ("13 axes", None, {"x": np.zeros((1,) * 13, np.float32)}, None),
            ("'batch' is 50001, outside", None, {"x": np.zeros((50001, 8), np.float32)}, None),
            (r"output 'y'.* this run's is \(3, 4\)", None, {"x": X}, {"y": X}),
            ("output 'y'.* writeable", None, {"x": X}, {"y": frozen}),
            ("output 'y'.* writeable", None, {"x": X}, {"y": Foreign(frozen)}),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(arenac.InputError, cause):
                self.linear.run(names, feeds, out=out)
        with self.assertRaisesRegex(arenac.RunError, "overlap"):
            self.linear.run(None, {"x": X}, out={"y": X.reshape(-1)[:12].reshape(3, 4)})
        assert_close(self.linear(X)[0], X @ WEIGHTS)

    def test_a_closed_session_says_so_and_its_clone_goes_on(self):
        with self.linear.clone() as clone:
            self.linear.close()
            assert_close(clone(X)[0], X @ WEIGHTS)
        for session in self.linear, clone:
            self.assertRaisesRegex(arenac.RunError, "closed", session, X)

    def test_threads_share_one_session(self):
        inputs = [support.random(1 + i % 7, 8, seed=i) for i in range(200)]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            for x, (y, _) in zip(inputs, pool.map(self.linear, inputs)):
                assert_close(y, x @ WEIGHTS)

    def test_a_forked_child_needs_a_clone(self):
        def child():
            self.assertRaisesRegex(arenac.RunError, "clone", self.linear, X)
            assert_close(self.linear.clone()(X)[0], X @ WEIGHTS)

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        self.assertEqual(process.exitcode, 0)


class Kinds(Case):
    def test_python_goes_on_during_a_run(self):
        """The model spins until this thread opens its gate, which it can only without the GIL."""
        model = parse("""g (float[1] gate, int64 most) => (int64 trips) {
            yes = Constant<value = bool {1}>()
            zero = Constant<value = int64 {0}>()
            trips = Loop(most, yes, zero) <body = b (int64 i, bool go, int64 before)
                => (bool again, int64 after) {
                    after = Identity(i)
                    which = Sub(i, before)
                    first = Min(which, zero)
                    closed = Gather(gate, first)
                    again = Cast<to = 9>(closed) }> }""")
        session, gate, most = self.session(model), np.ones(1, np.float32), 1 << 32
        opener = threading.Timer(0.05, gate.fill, [0])
        opener.start()
        self.assertLess(session(gate, most), most - 1)
        opener.join()

    def test_a_size_from_the_data_is_the_true_one(self):
        x = np.float32([[0, 1, 0], [2, 0, 3]])
        for rows, dims in ("2", None), ("rows", {"rows": range(1, 5)}):
            model = parse(f"g (float[{rows}, 3] x) => (int64[2, n] y) {{ y = NonZero(x) }}")
            session = self.session(model, dims=dims)
            self.assertEqual([port.data_axes for port in session.get_outputs()], [(1,)])
            for given in x, 0 * x:
                np.testing.assert_array_equal(session(given), np.nonzero(given))
            with self.assertRaisesRegex(arenac.InputError, "depends on the data"):
                session.run(None, {"x": x}, out={"y": np.zeros((2, 6), np.int64)})

    def test_scalars_and_narrow_types(self):
        model = parse("""g (bfloat16[2] x, uint8 n) => (bfloat16[2] y, bool big) {
            y = Neg(x)
            big = Cast<to = 9>(n) }""")
        session = self.session(model)
        y, big = session(np.array([1.5, -2], ml_dtypes.bfloat16), 7)
        self.assertEqual((y.dtype, y.tolist(), big.shape), (ml_dtypes.bfloat16, [-1.5, 2], ()))
        self.assertRaisesRegex(arenac.InputError, "input 'n'.*300", session, [1, 2], 300)
        self.assertRaisesRegex(arenac.InputError, "input 'n'.*float64", session, [1, 2], 0.5)

    def test_a_bad_index_fails_only_its_run(self):
        model = parse("g (int64[2] i) => (float[2, 4] y) { y = Gather(w, i) }", w=WEIGHTS)
        session = self.session(model)
        self.assertRaisesRegex(arenac.InputError, "index", session, [0, 8])
        assert_close(session([0, 7]), WEIGHTS[[0, 7]])


if __name__ == "__main__":
    unittest.main()
