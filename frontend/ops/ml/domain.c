// The domain of classical machine learning, which scikit-learn, LightGBM and XGBoost export to.
// Each file of its folder holds one family of operators.
#include "frontend/domain.h"

extern const Operator ml_linear_operators[];
extern const Operator ml_lookup_operators[];
extern const Operator ml_preprocess_operators[];
extern const Operator ml_svm_operators[];
extern const Operator ml_tree_operators[];

static const Operator *const tables[] = {
    ml_linear_operators, ml_lookup_operators, ml_preprocess_operators,
    ml_svm_operators,    ml_tree_operators,   NULL,
};

const Domain ml_domain = {"ai.onnx.ml", .oldest_opset = 1, .newest_opset = 5, tables};
