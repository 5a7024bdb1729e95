// ONNX Runtime's own domain, which its quantiser and its optimiser write. Each file of its folder
// holds one family of operators.
#include "frontend/domain.h"

extern const Operator microsoft_attention_operators[];
extern const Operator microsoft_block_operators[];
extern const Operator microsoft_fused_operators[];
extern const Operator microsoft_group_query_operators[];
extern const Operator microsoft_normalize_operators[];
extern const Operator microsoft_product_operators[];
extern const Operator microsoft_qlinear_operators[];
extern const Operator microsoft_rotary_operators[];

static const Operator *const tables[] = {
    microsoft_attention_operators,   microsoft_block_operators,     microsoft_fused_operators,
    microsoft_group_query_operators, microsoft_normalize_operators, microsoft_product_operators,
    microsoft_qlinear_operators,     microsoft_rotary_operators,    NULL,
};

const Domain microsoft_domain = {"com.microsoft", .oldest_opset = 1, .newest_opset = 1, tables};
