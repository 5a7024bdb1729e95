// The domain of classical machine learning, which scikit-learn, LightGBM and XGBoost export to.
// Each file of its folder holds one family of operators.
#include "frontend/domain.h"

static const Operator *const tables[] = {
    NULL,
};

const Domain ml_domain = {"ai.onnx.ml", .oldest_opset = 1, .newest_opset = 5, tables};
