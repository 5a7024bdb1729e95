// What an ONNX operator is to the importer: a table row, and a function that builds it from
// primitives. The importer has named the node in the context, so a builder fails with the cause
// alone.
#pragma once

#include "base/words.h"
#include "ir/build.h"

typedef struct Operator Operator;
typedef struct CallSite CallSite; // the importer's own

// One ONNX node being imported.
typedef struct {
  Context *cx;
  Builder *b;
  const Operator *op;
  int opset;                     // of the operator's domain
  int input_count, output_count; // as the node lists them, empty names included
  CallSite *site;
} Call;

enum { VARIADIC = 1 << 20 };

// The types of an operator's first input, one bit for each DType.
typedef uint32_t TypeSet;
enum {
  TYPES_FLOAT = 1 << TYPE_F32 | 1 << TYPE_F64 | 1 << TYPE_F16 | 1 << TYPE_BF16,
  TYPES_SIGNED = 1 << TYPE_I8 | 1 << TYPE_I16 | 1 << TYPE_I32 | 1 << TYPE_I64,
  TYPES_UNSIGNED = 1 << TYPE_U8 | 1 << TYPE_U16 | 1 << TYPE_U32 | 1 << TYPE_U64,
  TYPES_INTEGER = TYPES_SIGNED | TYPES_UNSIGNED,
  TYPES_NUMBER = TYPES_FLOAT | TYPES_INTEGER,
  TYPES_BOOL = 1 << TYPE_BOOL,
  TYPES_ANY = TYPES_NUMBER | TYPES_BOOL,
};

// The importer checks the opset, the number of inputs and the first one's type before `build`.
struct Operator {
  const char *name;
  int since; // the first opset that has it
  int min_inputs, max_inputs;
  TypeSet types;
  void (*build)(Call *call);
  int variant; // for builders that serve several rows, such as a ScalarOp
};

bool has_input(const Call *call, int slot);
Value *input(Call *call, int slot);          // fails when absent
Value *optional_input(Call *call, int slot); // NULL when absent
// The elements of an input that decides a shape. One computed from the model's inputs is pinned to
// --sample and checked at run time; without a sample it is refused, naming that flag.
const Tensor *known_input(Call *call, int slot);
// A bool scalar that decides a shape. It is pinned likewise if it can be, and else is `fallback`.
bool known_flag_or(Call *call, Value *flag, bool fallback);

// A size that depends on the data is measured as the model runs, and is an extent from then on. The
// run fails unless it is from `least` to `ceiling`. The graph or --bound may give a lower ceiling;
// with none at all, the model is refused. What folds to a number or a formula is returned
// unchecked.
#define NO_CEILING INT64_MAX
// One element of an input, in row-major order.
Extent input_extent(Call *call, int slot, int index, int64_t least, Extent ceiling);
// Whether an input's first element follows from the sizes alone. It neither measures nor pins.
bool input_is_formula(Call *call, int slot, Extent *out);
// An int64 scalar that the operator computes, and that never passes `ceiling`. It is named after
// the output `slot`.
Extent measured_extent(Call *call, int slot, Value *count, int64_t least, Extent ceiling);

bool wants_output(const Call *call, int slot);
void set_output(Call *call, int slot, Value *value); // ignored when not wanted
// An output whose size depends on the data: `value` at its upper bound, of which the first `count`
// (an int64 scalar) along `axis` are filled. The importer measures it if anything needs that.
void set_bounded_output(Call *call, int slot, Value *value, int axis, Value *count);

// Whether the node is part of a training step.
bool call_trains(const Call *call);
// Where input `slot` is a running statistic of such a step, this makes its next value
// statistic * momentum + observed * (1 - momentum).
void move_statistic(Call *call, int slot, Value *observed, double momentum);
// What tells a step's random numbers from those of every other run and node.
typedef struct {
  Value *seed, *offset; // int64 scalars; the offset counts the runs
  int stream;           // a new one for each call of random_states
} RandomStates;
RandomStates random_states(Call *call);

typedef VECTOR(int64_t) Ints;
typedef VECTOR(double) Floats;
typedef Words Strings;

// A tensor of strings is held as their `positions` in a list of labels.
void set_labels_output(Call *call, int slot, Value *positions, Strings labels);
// For an operator that only moves the elements of input 0 to output 0, and so can take labels
// and 4-bit codes.
Value *moved_input(Call *call);
void set_moved_output(Call *call, Value *value);

// No DType has 4 bits. A tensor of int4 or uint4 is read only through these, as int8 or uint8.
enum { NIBBLE_BITS = 4 };
typedef struct {
  Value *codes; // NULL when absent
  int bits;     // NIBBLE_BITS, or 0 for an ordinary tensor of any type
  Value *bytes; // the file's own, which hold two codes each in row-major order; or NULL
} Codes;
Codes codes_input(Call *call, int slot); // fails when absent
Codes optional_codes(Call *call, int slot);
void set_codes_output(Call *call, int slot, Value *codes, int bits);
// Sets an output to the tensor of an attribute, which may be of 4 bits.
void set_attribute_output(Call *call, int slot, const char *name);

// Attributes. These fail on one of the wrong kind. An absent list is empty.
bool has_attribute(const Call *call, const char *name);
void require_attribute(Call *call, const char *name);
int64_t attribute_int(Call *call, const char *name, int64_t fallback);
double attribute_float(Call *call, const char *name, double fallback);
const char *attribute_string(Call *call, const char *name, const char *fallback);
const Tensor *attribute_tensor(Call *call, const char *name); // dense or sparse; NULL when absent
Ints attribute_ints(Call *call, const char *name);
Floats attribute_floats(Call *call, const char *name);
Strings attribute_strings(Call *call, const char *name);

// What a refusal of strings goes on to say.
#define STRINGS_ADVICE "use integers in their place, and encode text before the model"
// And one of 4-bit integers.
#define NIBBLES_ADVICE                                                                             \
  "4-bit integers can only be made by QuantizeLinear or stored, then reshaped or transposed, and read by DequantizeLinear, GatherBlockQuantized or Cast"

// Whether ONNX's type of that number is int4 or uint4, and then the type that holds its codes.
bool onnx_type_is_nibble(int64_t number, DType *out_type);
// Fails, naming the type, on one that arenac does not support.
DType dtype_from_onnx(Context *cx, int64_t number);
// Counts a negative axis from the end, and fails on one outside the rank.
int resolve_axis(Context *cx, int64_t axis, int rank);
