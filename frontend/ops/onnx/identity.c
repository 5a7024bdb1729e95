// Identity and the optionals. They compute nothing, and pass on a value of any kind.
#include "frontend/importer.h"

static void import_identity(Call *call) { set_onnx_output(call, 0, onnx_input(call, 0)); }

static void import_optional(Call *call) {
  static const OnnxValue nothing = {ONNX_EMPTY_OPTIONAL};
  set_onnx_output(call, 0, has_input(call, 0) ? onnx_input(call, 0) : &nothing);
}

static bool holds_element(Call *call) {
  return has_input(call, 0) && onnx_input(call, 0)->kind != ONNX_EMPTY_OPTIONAL;
}

static void import_optional_has_element(Call *call) {
  set_output(call, 0, build_number(call->b, TYPE_BOOL, holds_element(call)));
}

static void import_optional_get_element(Call *call) {
  if (!holds_element(call)) fail(call->cx, "the optional is empty");
  import_identity(call);
}

const Operator identity_operators[] = {
    {"Identity", 1, 1, 1, TYPES_ANY, import_identity},
    // ONNX Runtime saves these around nodes that it has placed on another device.
    {"MemcpyFromHost", 1, 1, 1, TYPES_ANY, import_identity},
    {"MemcpyToHost", 1, 1, 1, TYPES_ANY, import_identity},
    {"Optional", 15, 0, 1, TYPES_ANY, import_optional},
    {"OptionalGetElement", 15, 1, 1, TYPES_ANY, import_optional_get_element},
    {"OptionalHasElement", 15, 0, 1, TYPES_ANY, import_optional_has_element},
    {0},
};
