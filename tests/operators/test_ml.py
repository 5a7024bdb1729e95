"""The operators of ai.onnx.ml, against NumPy. against_exporters.py tries them on fitted models."""

import itertools
import json
import os
import statistics
import unittest

import cases
import forests
import numpy as np
import support
from onnx import TensorProto, helper, numpy_helper
from random_nodes import Dice, damaged
from support import random

F32, NAN = np.float32, np.nan
LABELS = np.int64([7, -2, 40, 3])


def ml(op, *inputs, **attributes):
    return cases.Node(op, *inputs, opset=5, domain="ai.onnx.ml", **attributes)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shares(x):
    return x / x.sum(1, keepdims=True)


def preprocessing():
    x, offset, scale = random(5, 3), random(3), random(3, seed=1)
    yield ml("Scaler", x, offset=offset, scale=scale), (x - offset) * scale
    yield ml("Scaler", np.int64([3, 5]), offset=[0.5], scale=[2.0]), F32([5, 9])
    yield ml("Scaler", np.float64([2**30 + 1]), offset=[2.0**30], scale=[1.0]), F32([1])

    gaps, fill = F32([[NAN, 0], [4, NAN]]), {"imputed_value_floats": [1.0, 2.0]}
    yield ml("Imputer", gaps, replaced_value_float=NAN, **fill), F32([[1, 0], [4, 2]])
    yield ml("Imputer", gaps, **fill), F32([[NAN, 2], [4, NAN]])
    node = ml("Imputer", np.int32([[-1, 3]]), replaced_value_int64=-1, imputed_value_int64s=[9])
    yield node, np.int32([[9, 3]])

    rows = F32([[3, -4], [0, 0]])
    for norm, divisor in {"MAX": 3, "L1": 7, "L2": 5}.items():
        yield ml("Normalizer", rows, norm=norm), rows / divisor
    yield ml("Binarizer", F32([0.5, 0.6, -1]), threshold=0.5), F32([0, 1, 0])
    yield ml("Binarizer", np.int64([-1, 0]), threshold=-0.5), np.int64([0, 1])
    node = ml("FeatureVectorizer", np.int64([[1, 2]]), np.int64([3]), inputdimensions=[1, 2])
    yield node, F32([[1, 3, 0]])


def lookups():
    yield ml("ArrayFeatureExtractor", LABELS, [[2], [0]]), np.int64([[40, 7]])
    yield ml("ArrayFeatureExtractor", random(2, 3, 4), [3, 1]), random(2, 3, 4)[..., [3, 1]]
    yield ml("OneHotEncoder", F32([[3, 8]]), cats_int64s=LABELS), F32([[[0, 0, 0, 1], [0] * 4]])

    rng, x = np.random.default_rng(0), np.arange(-22, 22)
    for count in (1, 2, 3, 8, 9, 33):
        keys, values = rng.integers(-20, 20, count), random(count)
        table = dict(zip(keys, values))
        node = ml("LabelEncoder", x, keys_int64s=keys, values_floats=values, default_float=9.0)
        yield node, F32([table.get(key, 9) for key in x])
    node = ml("LabelEncoder", F32([NAN, 2, 5]), keys_floats=[NAN, 2.0], values_int64s=[10, 20])
    yield node, np.int64([10, 20, -1])
    lists = {"keys": np.int16([4, 1]), "values": np.float64([0.1, 0.2]), "default": np.float64([3])}
    lists = {f"{name}_tensor": numpy_helper.from_array(array) for name, array in lists.items()}
    yield ml("LabelEncoder", np.int16([1, 2]), **lists), np.float64([0.2, 3])
    yield ml("ZipMap", random(3, 2), classlabels_strings=["no", "yes"]), random(3, 2)


def linear_models():
    x, weights, bias = random(9, 3), random(4, 3), random(4)
    z, model = x @ weights.T + bias, {"coefficients": weights, "intercepts": bias}
    yield ml("LinearRegressor", x, targets=4, **model), z
    yield ml("LinearRegressor", x[0], coefficients=weights[0]), x[:1] @ weights[:1].T
    for transform, y in {"NONE": z, "LOGISTIC": sigmoid(z), "SOFTMAX": shares(np.exp(z))}.items():
        options = {"classlabels_ints": LABELS, "post_transform": transform, "outputs": 2}
        yield ml("LinearClassifier", x, **model, **options), LABELS[z.argmax(1)], y

    options = {"classlabels_ints": LABELS[:2], "post_transform": "LOGISTIC", "outputs": 2}
    node = ml("LinearClassifier", x, coefficients=weights[0], intercepts=bias[:1], **options)
    yield node, LABELS[(z[:, 0] > 0) * 1], sigmoid(z[:, :1] * F32([-1, 1]))

    same = {"coefficients": np.eye(3), "targets": 3}
    node = ml("LinearRegressor", F32([[1, 0, 2]]), post_transform="SOFTMAX_ZERO", **same)
    yield node, F32([[sigmoid(-1), 0, sigmoid(1)]])
    quantiles = [statistics.NormalDist().inv_cdf(p) for p in (0.2, 0.5, 0.7)]
    node = ml("LinearRegressor", F32([[0.2, 0.5, 0.7]]), post_transform="PROBIT", **same)
    yield node, F32([quantiles])


def coupled(r):
    """One sample's probabilities from those of its pairs, by the steps of Wu, Lin and Weng."""
    count = len(r)
    q, p = np.diag((r * r).sum(0)) - r * r.T, np.full(count, 1 / count)
    while np.abs(q @ p - p @ q @ p).max() >= 0.005 / count:
        for t in range(count):
            p[t] += (p @ q @ p - q[t] @ p) / q[t, t]
            p /= p.sum()
    return p


def support_vector_machines():
    x, vectors, weights = random(9, 3), random(7, 3, seed=1), random(7)
    dot = x @ vectors.T
    kernels = {
        "LINEAR": dot,
        "POLY": (0.5 * dot - 1) ** 3,
        "SIGMOID": np.tanh(0.5 * dot - 1),
        "RBF": np.exp(-0.5 * ((x[:, None] - vectors) ** 2).sum(2)),
    }
    model = {"support_vectors": vectors, "kernel_params": [0.5, -1.0, 3.0]}
    regression = {"coefficients": weights, "n_supports": 7, "rho": [0.25], **model}
    for kind, kernel in kernels.items():
        y = kernel @ weights[:, None] + 0.25
        yield ml("SVMRegressor", x, kernel_type=kind, **regression), y
    yield ml("SVMRegressor", x, kernel_type="RBF", one_class=1, **regression), np.sign(y)
    regression["support_vectors"] = vectors + 1000
    yield ml("SVMRegressor", x + 1000, kernel_type="RBF", **regression), y

    for sizes in ([3, 4], [2, 1, 0, 4]):
        count, owner = len(sizes), np.repeat(range(len(sizes)), sizes)
        pairs = list(itertools.combinations(range(count), 2))
        weights, (rho, a, b) = random(count - 1, 7), random(3, len(pairs))
        columns = [weights[j - 1] * (owner == i) + weights[i] * (owner == j) for i, j in pairs]
        z = kernels["RBF"] @ F32(columns).T + rho
        first, second = np.transpose(pairs)
        wins = np.where(z > 0, first, second)
        labels = LABELS[[np.bincount(row).argmax() for row in wins]]
        model |= {"coefficients": weights, "rho": rho, "vectors_per_class": sizes, "outputs": 2}
        model |= {"classlabels_ints": LABELS[:count], "kernel_type": "RBF"}
        yield ml("SVMClassifier", x, **model), labels, z if count > 2 else z * F32([-1, 1])
        r = np.zeros((len(x), count, count))
        r[:, first, second], r[:, second, first] = sigmoid(-a * z - b), sigmoid(a * z + b)
        yield ml("SVMClassifier", x, prob_a=a, prob_b=b, **model), labels, F32([*map(coupled, r)])

    options = {"coefficients": vectors[:4], "rho": [0.25], "classlabels_ints": LABELS, "outputs": 2}
    yield ml("SVMClassifier", x, **options), LABELS[dot[:, :4].argmax(1)], dot[:, :4] + 0.25


def leaf_maker(rng, choose_targets):
    return lambda: {int(target): float(F32(rng.normal())) for target in choose_targets()}


def regressor(trees, x, targets, **attributes):
    attributes |= forests.mixed_attributes(trees, "target")
    return ml("TreeEnsembleRegressor", x, n_targets=targets, **attributes)


def tree_regressors():
    rng = np.random.default_rng(1)
    x, base = forests.samples(rng, 40), random(3)
    any_targets = leaf_maker(rng, lambda: rng.permutation(3)[: rng.integers(4)])
    for aggregate in forests.AGGREGATES:
        mixed = [forests.grow(rng, depth, any_targets) for depth in (0, 1, 4, 9, 25)]
        boosted = [forests.grow(rng, 4, leaf_maker(rng, lambda t=t: [t])) for t in (2, 0, 2, 2)]
        for trees in (mixed, boosted):
            y = forests.scores(trees, x, 3, aggregate) + base
            yield regressor(trees, x, 3, aggregate_function=aggregate, base_values=base), F32(y)

    # So many samples that the trees are walked in groups, of which the last is short.
    for trees, copies in ((mixed, (700, 1)), (boosted, (260, 1))):
        y = F32(forests.scores(trees, x, 3))
        yield regressor(trees, np.tile(x, copies), 3), np.tile(y, copies)
    yield regressor([{0: 2.0}], x, 1), np.full((40, 1), 2, F32)

    # A float64 threshold between two float32 numbers.
    trees = [
        forests.Branch(0, test, 0.1, False, {i: 1.0}, {})
        for i, test in enumerate(["LEQ", "GTE", "EQ"])
    ]
    for dtype, y in ((F32, [0, 1, 0]), (np.float64, [1, 1, 1])):
        node = regressor(trees, dtype([[0.1]]), 3)
        thresholds = np.float64(node.attributes.pop("nodes_values"))
        node.attributes["nodes_values_as_tensor"] = numpy_helper.from_array(thresholds)
        yield node, F32([y])


def tree_classifiers():
    rng = np.random.default_rng(2)
    x = forests.samples(rng, 30)

    def classifier(trees, count, **attributes):
        attributes |= forests.mixed_attributes(trees, "class")
        labels = LABELS[:count]
        return ml("TreeEnsembleClassifier", x, classlabels_int64s=labels, outputs=2, **attributes)

    for count in (2, 4):
        trees = [forests.grow(rng, 5, leaf_maker(rng, lambda n=count: range(n))) for _ in range(3)]
        z = F32(forests.scores(trees, x, count))
        node = classifier(trees, count, post_transform="SOFTMAX")
        yield node, LABELS[z.argmax(1)], shares(np.exp(z))

    trees = [forests.grow(rng, 5, lambda: {0: int(rng.integers(3)) / 4}) for _ in range(2)]
    z = F32(forests.scores(trees, x, 1))
    yield classifier(trees, 2), LABELS[(z[:, 0] > 0.5) * 1], np.hstack([1 - z, z])
    z -= F32(0.3)
    node = classifier(trees, 2, post_transform="LOGISTIC", base_values=[-0.3])
    yield node, LABELS[(z[:, 0] > 0) * 1], sigmoid(np.hstack([-z, z]))


def tree_ensembles():
    rng = np.random.default_rng(3)
    one_target = leaf_maker(rng, lambda: [rng.integers(2)])
    for number, aggregate in enumerate(forests.AGGREGATES):
        dtype = (F32, np.float64)[number % 2]
        x = dtype(forests.samples(rng, 60))
        trees = [forests.grow(rng, 6, one_target, [*forests.TESTS, "MEMBER"]) for _ in range(4)]
        options = {"n_targets": 2, "aggregate_function": number, "post_transform": 2}
        node = ml("TreeEnsemble", x, **options, **forests.listed_attributes(trees, dtype))
        yield node, dtype(sigmoid(forests.scores(trees, x, 2, aggregate)))


def stump(**changes):
    node = regressor([forests.Branch(0, "LEQ", 0.0, False, {0: 1.0}, {0: 2.0})], random(2, 3), 1)
    node.attributes |= changes
    return node


def looping():
    """Its second branch leads to itself."""
    inner = forests.Branch(0, "LEQ", 0.0, False, {0: 1.0}, {0: 2.0})
    node = regressor([inner._replace(if_true=inner)], random(2, 3), 1)
    node.attributes["nodes_truenodeids"][1] = 1
    return node


# A node, and the words that its refusal must contain.
REFUSED = [
    (stump(nodes_featureids=[3, 0, 0]), "tests feature 3, and X has 3"),
    (stump(nodes_truenodeids=[0, 0, 0]), "a tree has a cycle"),
    (looping(), "a tree has a cycle"),
    (stump(nodes_truenodeids=[5, 0, 0]), "tree 0 has no node 5"),
    (stump(nodes_nodeids=[0, 1, 1]), "tree 0 has two nodes 1"),
    (stump(nodes_values=[0.0]), "nodes_values has 1 values, but needs 3"),
    (stump(target_ids=[0, 1]), "class or target is 1"),
    (stump(n_targets=2**31 - 1), "the number of targets"),
    (ml("Scaler", random(2, 3), scale=[1.0, 2.0]), "scale has 2 values, and X has 3 features"),
    (ml("LinearRegressor", random(2, 3), coefficients=[1.0]), "do not fill [1,3]"),
    (ml("LabelEncoder", [1], keys_int64s=[1], values_strings=["a"]), "use integers"),
    (ml("DictVectorizer", [1]), "use integers"),
]


class Learning(cases.Examples, support.Case):
    examples = (
        preprocessing,
        lookups,
        linear_models,
        support_vector_machines,
        tree_regressors,
        tree_classifiers,
        tree_ensembles,
    )

    def test_refusals_name_the_cause(self):
        scratch = self.scratch()
        folders = [
            cases.write(scratch / str(i), node.model()[0], node.inputs, [])
            for i, (node, _) in enumerate(REFUSED)
        ]
        for (verdict, cause), (_, words) in zip(cases.evaluate(folders).values(), REFUSED):
            self.assertEqual(verdict, "refused", words)
            self.assertIn(words, cause)

    def test_damaged_nodes_are_imported_or_refused(self):
        scratch, folders = self.scratch(), []
        nodes = [node for function in self.examples for node, *_ in function()]
        nodes = [node for node in nodes if node.inputs[0].size < 1000]
        for seed in range(int(os.environ.get("DAMAGED_NODES", "8")) * len(nodes)):
            model, inputs = damaged(Dice(seed), nodes[seed % len(nodes)]).model()
            folders.append(cases.write(scratch / str(seed), model, inputs.values(), []))
        for name, (verdict, cause) in cases.evaluate(folders).items():
            self.assertNotEqual(verdict, "CRASH", f"{name}: {cause}")
            self.assertNotIn("internal", cause, name)

    def test_string_labels_are_given_as_their_positions(self):
        """They come from a classifier's attribute, or from a table that the graph looks up."""
        x, names, domain = random(9, 3), ["pear", "fig\x1b", "7"], {"domain": "ai.onnx.ml"}
        linear = {"coefficients": np.eye(3).ravel().tolist(), "classlabels_strings": names}

        def model(last):
            nodes = [
                helper.make_node("LinearClassifier", ["x"], ["a", "scores"], **linear, **domain),
                support.node("ArgMin", ["x"], ["worst"], axis=1),
                helper.make_node("ArrayFeatureExtractor", ["classes", "worst"], ["row"], **domain),
                support.node("Reshape", ["row", "flat"], ["column"]),
                support.node(last, ["column"], ["b"]),
            ]
            made = support.make_model(nodes, {"x": x}, ["a", "b"], {"flat": np.int64([-1])})
            table = helper.make_tensor("classes", TensorProto.STRING, [3], [b"u", b"v", b"w"])
            made.graph.initializer.append(table)
            made.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
            path = self.scratch() / "model.onnx"
            path.write_bytes(made.SerializeToString())
            return made, path

        good, path = model("Identity")
        np.testing.assert_array_equal(self.compile(good).outputs(x), [x.argmax(1), x.argmin(1)])
        notes = support.arenac("plan", path).stderr
        self.assertRegex(notes, r"'a' is int64.*0 for 'pear', 1 for 'fig\\x1b', 2 for '7'")
        self.assertRegex(notes, "'b' is int64.*0 for 'u', 1 for 'v', 2 for 'w'")
        refusal = support.arenac("plan", model("Neg")[1], status=1).stderr
        self.assertIn("'column' holds strings", refusal)

    def test_an_unknown_category_fails_the_run(self):
        model, inputs = ml("OneHotEncoder", [7, 8], cats_int64s=LABELS, zeros=0).model()
        program = self.compile(model)
        done = program.run("--data", program.data(inputs.values()), status=1)
        self.assertIn("none of the known categories", done.stderr)

    def test_the_arena_does_not_grow_with_a_forest(self):
        rng, path, sizes = np.random.default_rng(4), self.scratch() / "model.onnx", []
        for count, depth in ((16, 3), (160, 24)):
            trees = [
                forests.grow(rng, depth, leaf_maker(rng, lambda: [0, 1])) for _ in range(count)
            ]
            model, _ = regressor(trees, forests.samples(rng, 8192), 2).model()
            path.write_bytes(model.SerializeToString())
            sizes.append(json.loads(support.arenac("plan", path, "--json").stdout)["arena_bytes"])
        self.assertEqual(sizes[0], sizes[1])
        self.assertLess(sizes[0], 2 << 20)


if __name__ == "__main__":
    unittest.main()
