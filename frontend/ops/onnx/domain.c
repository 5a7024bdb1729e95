// ONNX's default domain. Each file of its folder holds one family of operators.
#include "frontend/domain.h"

extern const Operator activation_operators[];
extern const Operator attention_operators[];
extern const Operator constant_operators[];
extern const Operator control_operators[];
extern const Operator conv_operators[];
extern const Operator einsum_operators[];
extern const Operator elementwise_operators[];
extern const Operator generate_operators[];
extern const Operator identity_operators[];
extern const Operator index_operators[];
extern const Operator integer_product_operators[];
extern const Operator linear_operators[];
extern const Operator loss_operators[];
extern const Operator ngram_operators[];
extern const Operator normalize_operators[];
extern const Operator pool_operators[];
extern const Operator quantize_operators[];
extern const Operator random_operators[];
extern const Operator recurrent_operators[];
extern const Operator reduce_operators[];
extern const Operator regions_operators[];
extern const Operator reshape_operators[];
extern const Operator resize_operators[];
extern const Operator sample_operators[];
extern const Operator select_operators[];
extern const Operator sequence_operators[];
extern const Operator signal_operators[];
extern const Operator slice_operators[];
extern const Operator suppress_operators[];
extern const Operator withdrawn_operators[];

static const Operator *const tables[] = {
    activation_operators,
    attention_operators,
    constant_operators,
    control_operators,
    conv_operators,
    einsum_operators,
    elementwise_operators,
    generate_operators,
    identity_operators,
    index_operators,
    integer_product_operators,
    linear_operators,
    loss_operators,
    ngram_operators,
    normalize_operators,
    pool_operators,
    quantize_operators,
    random_operators,
    recurrent_operators,
    reduce_operators,
    regions_operators,
    reshape_operators,
    resize_operators,
    sample_operators,
    select_operators,
    sequence_operators,
    signal_operators,
    slice_operators,
    suppress_operators,
    withdrawn_operators,
    NULL,
};

const Domain onnx_domain = {"ai.onnx", .oldest_opset = 6, .newest_opset = 26, tables};
