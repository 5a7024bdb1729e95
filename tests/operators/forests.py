"""Seeded random forests, in both of ONNX's encodings, and their scores by plain recursion.

A tree is a Branch, or a leaf: a dictionary from targets to weights.
"""

import operator
from typing import NamedTuple

import numpy as np
from onnx import numpy_helper

# In the order of TreeEnsemble's numbers.
TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
    "MEMBER": lambda x, members: x in members,
}
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
FEATURES = 4
# Features and thresholds come from a few numbers, so that they are often equal or adjacent.
NUMBERS = np.float32([-np.inf, -1, 0, 0.1, np.nextafter(np.float32(0.1), 1), 2, np.inf, np.nan])


class Branch(NamedTuple):
    feature: int
    test: str
    operand: object
    nan_is_true: bool
    if_true: object
    if_false: object


def samples(rng, count):
    return rng.choice(NUMBERS, (count, FEATURES))


def grow(rng, depth, make_leaf, tests=tuple(TESTS)[:-1]):
    if depth == 0:
        return make_leaf()
    test = str(rng.choice(tests))
    members = rng.choice(NUMBERS[:-1], rng.integers(5)).tolist()
    operand = members if test == "MEMBER" else float(rng.choice(NUMBERS))
    depths = rng.permutation([depth - 1, rng.integers(min(depth, 3))])
    children = (grow(rng, each, make_leaf, tests) for each in depths)
    return Branch(int(rng.integers(FEATURES)), test, operand, bool(rng.integers(2)), *children)


def leaf_for(tree, row):
    while isinstance(tree, Branch):
        x = row[tree.feature]
        passes = TESTS[tree.test](x, tree.operand) or (tree.nan_is_true and x != x)
        tree = tree.if_true if passes else tree.if_false
    return tree


def scores(trees, x, targets, aggregate="SUM"):
    combine = {"AVERAGE": lambda w: sum(w) / len(trees), "SUM": sum, "MIN": min, "MAX": max}
    result = np.zeros((len(x), targets))
    for i, row in enumerate(x.tolist()):
        leaves = [leaf_for(tree, row) for tree in trees]
        for target in range(targets):
            votes = [leaf[target] for leaf in leaves if target in leaf]
            result[i, target] = combine[aggregate](votes or [0])
    return result


def as_lists(names, rows):
    return dict(zip(names, map(list, zip(*rows))))


def mixed_attributes(trees, stem):
    """For TreeEnsembleRegressor, whose stem is "target", and TreeEnsembleClassifier ("class")."""
    nodes, votes = [], []

    def visit(number, tree, first):
        at = len(nodes)
        nodes.append((number, at - first, "LEAF", 0, 0.0, 0, 0, 0))
        if isinstance(tree, Branch):
            test = f"BRANCH_{tree.test}", tree.feature, tree.operand, int(tree.nan_is_true)
            children = visit(number, tree.if_true, first), visit(number, tree.if_false, first)
            nodes[at] = (number, at - first, *test, *children)
        else:
            votes.extend((number, at - first, *vote) for vote in tree.items())
        return at - first

    for number, tree in enumerate(trees):
        visit(number, tree, len(nodes))
    fields = "treeids nodeids modes featureids values missing_value_tracks_true"
    names = [f"nodes_{field}" for field in (*fields.split(), "truenodeids", "falsenodeids")]
    vote_names = [f"{stem}_{field}" for field in ("treeids", "nodeids", "ids", "weights")]
    return as_lists(names, nodes) | as_lists(vote_names, votes)


def listed_attributes(trees, dtype):
    """For TreeEnsemble. Each leaf has one vote, and each root is a branch."""
    nodes, leaves, members = [], [], []

    def visit(tree):
        if not isinstance(tree, Branch):
            leaves.extend(tree.items())
            return len(leaves) - 1, 1
        children = *visit(tree.if_true), *visit(tree.if_false)
        if tree.test == "MEMBER":
            members.extend([*tree.operand, np.nan])
        split = 0 if tree.test == "MEMBER" else tree.operand
        test = list(TESTS).index(tree.test), tree.feature, split, int(tree.nan_is_true)
        nodes.append((*test, *children))
        return len(nodes) - 1, 0

    roots = [visit(tree)[0] for tree in trees]
    fields = "modes featureids splits missing_value_tracks_true"
    fields += " truenodeids trueleafs falsenodeids falseleafs"
    lists = as_lists([f"nodes_{field}" for field in fields.split()], nodes)
    lists |= as_lists(["leaf_targetids", "leaf_weights"], leaves)
    lists |= {"tree_roots": roots, "membership_values": members}
    for name in ("nodes_modes", "nodes_splits", "leaf_weights", "membership_values"):
        kind = np.uint8 if name == "nodes_modes" else dtype
        lists[name] = numpy_helper.from_array(np.array(lists[name], kind))
    return lists
