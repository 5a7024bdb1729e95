// The families of operators, one to a file.
#include "frontend/operator.h"

extern const Operator activation_operators[];
extern const Operator conv_operators[];
extern const Operator einsum_operators[];
extern const Operator elementwise_operators[];
extern const Operator generate_operators[];
extern const Operator index_operators[];
extern const Operator linear_operators[];
extern const Operator normalize_operators[];
extern const Operator pool_operators[];
extern const Operator recurrent_operators[];
extern const Operator reduce_operators[];
extern const Operator reshape_operators[];
extern const Operator slice_operators[];

const Operator *const tensor_operator_tables[] = {
    activation_operators, conv_operators,
    einsum_operators,     elementwise_operators,
    generate_operators,   index_operators,
    linear_operators,     normalize_operators,
    pool_operators,       recurrent_operators,
    reduce_operators,     reshape_operators,
    slice_operators,      NULL,
};
