"""Compares arenac with ONNX Runtime on models that scikit-learn, LightGBM and XGBoost have fitted.

It needs those three, skl2onnx, onnxmltools and onnxruntime, so it is no part of the test suite. Run
it after changing an operator of ai.onnx.ml:

    PYTHONPATH=tests python3 tests/operators/against_exporters.py --compile
"""

import argparse
import re
import sys
import tempfile
import warnings
from pathlib import Path

import cases
import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from against_runtime import expected_outputs
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

FEATURES, FITTED, TESTED = 6, 400, 40
FEW = {"n_estimators": 7, "random_state": 0}

CLASSIFIERS = {
    "logistic": lambda: make_pipeline(
        preprocessing.StandardScaler(), linear_model.LogisticRegression()
    ),
    "ridge": linear_model.RidgeClassifier,
    "sgd": lambda: linear_model.SGDClassifier(loss="modified_huber", random_state=0),
    "linear_svc": svm.LinearSVC,
    "svc_rbf": svm.SVC,
    "svc_poly": lambda: svm.SVC(kernel="poly", coef0=0.5),
    "svc_sigmoid": lambda: svm.NuSVC(kernel="sigmoid"),
    "svc_probability": lambda: svm.SVC(probability=True, random_state=0),
    "svc_linear_probability": lambda: svm.SVC(kernel="linear", probability=True, random_state=0),
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(**FEW),
    "forest_missing": lambda: ensemble.RandomForestClassifier(**FEW),
    "extra_trees": lambda: ensemble.ExtraTreesClassifier(**FEW),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW),
    "histogram_missing": lambda: ensemble.HistGradientBoostingClassifier(max_iter=7),
    "ada": lambda: ensemble.AdaBoostClassifier(**FEW),
    "bagging": lambda: ensemble.BaggingClassifier(**FEW),
    "calibrated": lambda: calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    "isotonic": lambda: calibration.CalibratedClassifierCV(
        svm.LinearSVC(), method="isotonic", cv=2
    ),
    "mlp": lambda: neural_network.MLPClassifier(8, max_iter=20, random_state=0),
    "bayes": naive_bayes.GaussianNB,
    "neighbours": neighbors.KNeighborsClassifier,
    "lightgbm_missing": lambda: lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, **FEW),
    "xgboost_missing": lambda: xgboost.XGBClassifier(n_jobs=1, **FEW),
}
OTHERS = {
    "least_squares": linear_model.LinearRegression,
    "least_squares_targets": linear_model.LinearRegression,
    "svr": svm.SVR,
    "linear_svr": svm.LinearSVR,
    "one_class": svm.OneClassSVM,
    "forest_targets": lambda: ensemble.RandomForestRegressor(**FEW),
    "boosting": lambda: ensemble.GradientBoostingRegressor(**FEW),
    "isolation": lambda: ensemble.IsolationForest(**FEW),
    "lightgbm_categories": lambda: lightgbm.LGBMRegressor(verbose=-1, n_jobs=1, **FEW),
    "xgboost_missing": lambda: xgboost.XGBRegressor(n_jobs=1, **FEW),
    "xgboost_positive": lambda: xgboost.XGBRegressor(objective="reg:logistic", n_jobs=1, **FEW),
    "imputer_missing": impute.SimpleImputer,
    "min_max": preprocessing.MinMaxScaler,
    "robust": preprocessing.RobustScaler,
    "normalizer": preprocessing.Normalizer,
    "normalizer_max": lambda: preprocessing.Normalizer("max"),
    "binarizer": lambda: preprocessing.Binarizer(threshold=0.3),
    "polynomial": preprocessing.PolynomialFeatures,
    "bins": lambda: preprocessing.KBinsDiscretizer(encode="onehot-dense"),
    "best": lambda: feature_selection.SelectKBest(feature_selection.f_regression, k=3),
    "pca": lambda: decomposition.PCA(3),
    "one_hot_categories": lambda: compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), [0]), (preprocessing.StandardScaler(), [1, 3])
    ),
    "ordinal_integers": preprocessing.OrdinalEncoder,
}


def dataset(name, classes):
    """Samples and answers, with the traits that `name` asks for."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((FITTED + TESTED, FEATURES), np.float32)
    if "categories" in name:
        x[:, 0] = rng.integers(0, 9, len(x))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3] + rng.normal(0, 0.3, len(x))
    if classes:
        y = np.argsort(np.argsort(y)) * classes // len(y) * (1 if "xgboost" in name else 3)
    if "targets" in name:
        y = np.stack([y, y * x[:, 4]], 1)
    if "positive" in name:
        y = 1 / (1 + np.exp(-y))
    if "missing" in name:
        x[rng.random(x.shape) < 0.15] = np.nan
    if "integers" in name:
        x = rng.integers(-4, 5, x.shape) * 7
    return x, y


def exported(name, estimator, x, y):
    types = [("X", FloatTensorType([None, FEATURES]))]
    if "lightgbm" in name:
        estimator.fit(x, y, categorical_feature=[0] if "categories" in name else "auto")
        return onnxmltools.convert_lightgbm(estimator, initial_types=types)
    if "xgboost" in name:
        return onnxmltools.convert_xgboost(estimator.fit(x, y), initial_types=types)
    return skl2onnx.to_onnx(estimator.fit(x, y), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})


def write_case(folder, estimator, classes):
    x, y = dataset(folder.name, classes)
    model = exported(folder.name, estimator, x[:FITTED], y[:FITTED])
    outputs = [
        np.float32([list(row.values()) for row in output]) if isinstance(output, list) else output
        for output in expected_outputs(model, {"X": x[FITTED:]})
    ]
    return cases.write(folder, model, [x[FITTED:]], outputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the names of the models")
    parser.add_argument("--compile", action="store_true", help="also run generated code")
    parser.add_argument("options", nargs="*", help="for arenac, after --")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    models = {f"{name}_{n}": (make, n) for name, make in CLASSIFIERS.items() for n in (2, 5)}
    models |= {name: (make, 0) for name, make in OTHERS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folders = []
        for name, (make, classes) in models.items():
            try:
                if re.search(arguments.only, name):
                    folders.append(write_case(Path(scratch, name), make(), classes))
            except Exception as error:  # noqa: BLE001 - each exporter has its own
                print(f"{name}: no case: {error!s:.150}")
        problems = cases.problems(folders, arguments.options if arguments.compile else None)
    for name, cause in problems.items():
        print(f"{name}: {cause}")
    print(f"{len(problems)} of {len(folders)} models differ")
    return 1 if problems or not folders else 0


if __name__ == "__main__":
    sys.exit(main())
