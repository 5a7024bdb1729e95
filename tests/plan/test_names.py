"""Plans, remarks and dumps speak of weights and tensors by the model's own names."""

import json
import re
import unittest

import numpy as np
import support
from support import node, random

TARGETS = (), ("--target", "cuda")

IN_ONE_CHAIN = "--max-arena", "min", "--disable", "sums,recompute"


class Names(support.Case):
    def plan(self, model, *options):
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return support.arenac("plan", path, *options)

    def weights(self, model, *options):
        weights = json.loads(self.plan(model, "--json", *options).stdout)["weights"]
        names = {weight["name"] for weight in weights}
        self.assertEqual(len(names), len(weights))
        return names

    def test_a_weight_keeps_its_name_through_folding(self):
        nodes = [
            node("Gemm", "x fc.weight fc.bias", "a", transB=1, alpha=0.5),
            node("Transpose", "tied", "flipped"),
            node("MatMul", "a flipped", "b"),
            node("Tanh", "b", "c"),
            node("MatMul", "c tied", "d"),
            node("Concat", "left right", "joined", axis=1),
            node("MatMul", "d joined", "y"),
        ]
        shapes = {"fc.weight": (24, 16), "fc.bias": (24,), "tied": (32, 24)}
        shapes |= {"left": (24, 8), "right": (24, 16)}
        weights = {name: random(*shape) for name, shape in shapes.items()}
        model = support.make_model(nodes, {"x": random(4, 16)}, ["y"], weights)
        expected = {"fc.weight", "fc.bias", "tied", "tied#1", "left+right"}
        for options in (*TARGETS, ("--target", "cuda", "--precision", "fp16")):
            self.assertEqual(self.weights(model, *options), expected, options)

    def test_joined_weights_that_are_taken_apart_get_their_own_names_back(self):
        nodes = [
            node("Concat", "w_forward w_reverse", "w", axis=0),
            node("Concat", "r_forward r_reverse", "r", axis=0),
            node("RNN", "x w r", "y", hidden_size=8, direction="bidirectional"),
        ]
        names = "w_forward", "w_reverse", "r_forward", "r_reverse"
        weights = {name: random(1, 8, 8, seed=i) for i, name in enumerate(names)}
        model = support.make_model(nodes, {"x": random(5, 1, 8)}, ["y"], weights)
        self.assertEqual({n for n in self.weights(model) if ":constant" not in n}, set(names))

    def test_a_folded_batch_norm_leaves_the_names_of_the_convolution(self):
        nodes = [node("Conv", "x w b", "c"), node("BatchNormalization", "c s t m v", "y")]
        weights = {name: np.abs(random(16, seed=i)) for i, name in enumerate("bstmv")}
        weights["w"] = random(16, 8, 3, 3)
        model = support.make_model(nodes, {"x": random(1, 8, 9, 9)}, ["y"], weights)
        for target in TARGETS:
            self.assertEqual(self.weights(model, *target), {"w", "b"})

    def test_the_parts_of_a_streamed_weight_say_their_columns(self):
        nodes = [node("Gemm", "x w", "y", transB=1)]
        for columns in 2048, 2063:
            weights = {"w": random(columns, 1024)}
            model = support.make_model(nodes, {"x": random(1, 1024)}, ["y"], weights)
            names = self.weights(model, "--budget", "6MiB")
            if columns == 2048:  # one loop goes through them all
                self.assertEqual(names, {"w"})
                continue
            ranges = (re.fullmatch(r"w\[(\d+):(\d+)]", name).groups() for name in names)
            looped, rest = sorted(tuple(map(int, pair)) for pair in ranges)
            self.assertEqual((looped[0], looped[1], rest[1]), (0, rest[0], columns))

    def joined_image(self):
        nodes = [
            node("Conv", "x w1", "a", pads=[1] * 4, name="/stem/Conv"),
            node("Conv", "a w2", "b", pads=[1] * 4),
            node("Concat", "a b", "both", axis=1, name="/join/Concat"),
            node("Conv", "both w3", "y", pads=[1] * 4),
        ]
        weights = {"w1": random(16, 3, 3, 3), "w2": random(16, 16, 3, 3), "w3": random(1, 32, 3, 3)}
        return support.make_model(nodes, {"x": random(1, 3, 128, 32)}, ["y"], weights)

    def test_remarks_tell_the_pieces_of_a_tiled_tensor_apart(self):
        said = self.plan(self.joined_image(), *IN_ONE_CHAIN, "--why", "reuse").stdout
        self.assertIn("the halo of both is copied into the strip of both: ", said)
        self.assertIn("part of the strip of a is copied into a band of both: ", said)
        self.assertIn("a band of b is made inside a band of both", said)
        self.assertNotRegex(said, r": (.+) is (copied into|not overwritten by) \1:")

    def test_a_halo_belongs_to_the_module_of_its_own_tensor(self):
        plan = json.loads(self.plan(self.joined_image(), *IN_ONE_CHAIN, "--json").stdout)
        halos = {b["tensors"][-1]: b["module"] for b in plan["buffers"] if b["kind"] == "state"}
        self.assertEqual(halos, {"a": "stem", "both": "join"})

    def test_a_remark_names_the_reader_in_the_way(self):
        nodes = [
            node("MatMul", "x w", "t"),
            node("Softmax", "t", "soft"),
            node("MatMul", "soft t", "u", name="late"),
            node("MatMul", "u w", "y"),
        ]
        model = support.make_model(nodes, {"x": random(8, 8)}, ["y"], {"w": random(8, 8)})
        said = self.plan(model, "--why", "t").stdout
        self.assertIn("t is not overwritten by soft: it is read again later, by late", said)

    def test_a_tensor_whose_view_is_merged_away_is_still_found_in_its_buffer(self):
        nodes = [
            node("RNN", "x w r", "states", hidden_size=8),
            node("Reshape", "states flat", "rows"),
            node("MatMul", "rows head", "y"),
        ]
        weights = {"w": random(1, 8, 4), "r": random(1, 8, 8), "head": random(8, 2)}
        weights["flat"] = np.int64([15, 8])
        model = support.make_model(nodes, {"x": random(5, 3, 4)}, ["y"], weights)
        buffers = json.loads(self.plan(model, "--json").stdout)["buffers"]
        self.assertIn({"states", "rows"}, [set(buffer["tensors"]) for buffer in buffers])

    def test_the_dump_after_layout_shows_strides_and_kernels(self):
        dump = self.plan(self.joined_image(), "--dump-ir", "layout").stderr
        self.assertIn('"x" strides=[12288,4096,32,1]', dump)
        self.assertRegex(dump, r'"a" strides=\[65536,1,512,16\] = conv\(.* kernel=conv ')


if __name__ == "__main__":
    unittest.main()
