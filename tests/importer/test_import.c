// What only a caller in C sees: names and origins, weights left in place, --shape, the tensor
// readers, and every way to cut or corrupt one small model. Models are written field by field.
#include "frontend/import.h"

#include "frontend/tensors.h"

#include <criterion/criterion.h>
#include <string.h>

static Context *cx;
static void set_up(void) { cx = context_create(); }
static void tear_down(void) { context_destroy(cx); }
TestSuite(import, .init = set_up, .fini = tear_down);

// Protobuf.

#define LITERAL(string) ((Bytes){(const uint8_t *)(string), sizeof(string) - 1})
#define JOIN(...) join((Bytes[]){__VA_ARGS__}, COUNT_OF(((Bytes[]){__VA_ARGS__})))

static Bytes join(const Bytes *parts, int count) {
  Text text = text_new(cx);
  for (int i = 0; i < count; i++) text_append(&text, (const char *)parts[i].data, parts[i].size);
  return (Bytes){(const uint8_t *)text_string(&text), text.length};
}

static Bytes varint(uint64_t value) {
  Bytes low = {&(uint8_t){(value & 0x7f) | (value > 0x7f ? 0x80 : 0)}, 1};
  return value > 0x7f ? JOIN(low, varint(value >> 7)) : JOIN(low);
}

static Bytes number(unsigned field, uint64_t value) {
  return JOIN(varint(field << 3), varint(value));
}

static Bytes nested(unsigned field, Bytes payload) {
  return JOIN(varint(field << 3 | 2), varint(payload.size), payload);
}

static Bytes string(unsigned field, const char *text) {
  return nested(field, (Bytes){(const uint8_t *)text, strlen(text)});
}

// ONNX: y = Identity(x [batch, 2] + w).

static Bytes small_model(void) {
  Bytes dims = JOIN(nested(1, string(2, "batch")), nested(1, number(1, 2)));
  Bytes x = JOIN(string(1, "x"), nested(2, nested(1, JOIN(number(1, TYPE_F32), nested(2, dims)))));
  Bytes w = JOIN(number(1, 2), number(2, TYPE_F32), string(8, "w"),
                 nested(9, LITERAL("\0\0\x80\x3f\0\0\0\x40")));
  Bytes add = JOIN(string(1, "x"), string(1, "w"), string(2, "sum"), string(4, "Add"));
  Bytes identity = JOIN(string(1, "sum"), string(2, "y"), string(4, "Identity"));
  Bytes graph = JOIN(nested(1, add), nested(1, identity), nested(5, w), nested(11, x),
                     nested(12, string(1, "y")));
  return JOIN(number(1, 8), nested(7, graph), nested(8, number(2, 17)));
}

typedef struct {
  Bytes file;
  ImportOptions options;
  Graph *graph;
  const Tensor *tensor;
} Job;

static void import_job(Context *context, void *argument) {
  Job *job = argument;
  job->graph = import_bytes(context, job->file.data, job->file.size, NULL, &job->options);
}

// NULL when refused. The bytes are copied so that a sanitizer sees a read past their end.
static Graph *import(Bytes file, ImportOptions options) {
  Job job = {{pool_copy(cx, file.data, (int64_t)file.size, 1), file.size}, options};
  context_try(cx, import_job, &job);
  return job.graph;
}

static void expect_message(const char *part) {
  cr_expect(strstr(cx->message, part), "'%s' lacks '%s'", cx->message, part);
}

Test(import, keeps_the_names_of_the_model) {
  const Graph *graph = import(small_model(), (ImportOptions){0});
  cr_assert(graph, "%s", cx->message);
  const Node *add = graph->body->first;
  cr_expect_str_eq(add->origins.items[0]->name, "sum");
  cr_expect_str_eq(add->origins.items[0]->op_type, "Add");
  cr_expect_str_eq(node_input(add, 0)->name, "x");
  cr_expect_str_eq(node_input(add, 1)->name, "w");
  cr_expect_str_eq(node_output(add, 0)->name, "sum");
  cr_expect_str_eq(graph->outputs.items[0].name, "y");
  cr_expect_eq(graph->outputs.items[0].extent_result, -1);
  const FileTensor *y = &graph->file_tensors.items[graph->file_tensors.count - 1];
  cr_expect_str_eq(y->name, "y");
  cr_expect_str_eq(y->maker->op_type, "Identity");
  cr_expect_eq(y->value, node_output(add, 0));
}

// Modules.

// A chain of nodes, each of which has the given fields too.
static Graph *import_chain(const Bytes *fields, int count) {
  Bytes scalar = nested(2, nested(1, JOIN(number(1, TYPE_F32), nested(2, LITERAL("")))));
  Bytes graph = JOIN(nested(11, JOIN(string(1, "t0"), scalar)),
                     nested(11, JOIN(string(1, "fc.1.weight"), scalar)),
                     nested(12, string(1, pool_format(cx, "t%d", count))));
  for (int i = 0; i < count; i++)
    graph =
        JOIN(graph, nested(1, JOIN(string(1, pool_format(cx, "t%d", i)), string(1, "fc.1.weight"),
                                   string(2, pool_format(cx, "t%d", i + 1)), string(4, "Add"),
                                   fields[i])));
  return import(JOIN(number(1, 10), nested(7, graph), nested(8, number(2, 17))),
                (ImportOptions){0});
}

static Bytes name_scopes(const char *list) {
  return JOIN(nested(9, JOIN(string(1, "namespace"), string(2, "['a', 'b']"))),
              nested(9, JOIN(string(1, "pkg.torch.onnx.name_scopes"), string(2, list))));
}

Test(import, finds_the_module_of_each_node) {
  const struct {
    Bytes fields;
    const char *module;
  } cases[] = {
      {string(3, "/layer1/layer1.0/relu/Relu"), "layer1.0.relu"},
      {string(3, "/layer1/layer1.0/relu_2/Relu"), "layer1.0.relu"},
      {string(3, "/h.0/ln_1/Add"), "h.0.ln_1"},
      {string(3, "/f/f.1/conv/conv.0/conv.0.2/Clip"), "f.1.conv.0.2"},
      {string(3, "/conv/conv1/Conv"), "conv.conv1"},
      {string(3, "/Concat_3"), "none"},
      {string(3, "StatefulPartitionedCall/net/dense/MatMul;net/dense/BiasAdd"), "net.dense"},
      {string(3, "net/dense_1/MatMul"), "net.dense_1"},
      {string(3, "Gemm_7"), "fc.1"},
      {name_scopes("['', 'encoder', 'encoder.0', 'linear']"), "encoder.0"},
      {name_scopes("['', \"it's\", 'linear']"), "it's"},
      {name_scopes("['', 'view']"), "none"},
      {name_scopes("['', 'a', 'cut\\"), "none"},
  };
  Bytes fields[COUNT_OF(cases)];
  for (int i = 0; i < COUNT_OF(cases); i++) fields[i] = cases[i].fields;
  const Graph *graph = import_chain(fields, COUNT_OF(cases));
  cr_assert(graph, "%s", cx->message);
  const Node *node = graph->body->first;
  for (int i = 0; i < COUNT_OF(cases); i++, node = node->next) {
    const char *module = node->origins.items[0]->module;
    cr_expect_str_eq(module ? module : "none", cases[i].module);
  }
}

Test(import, leaves_weights_in_the_file) {
  Job job = {small_model()};
  cr_assert_eq(context_try(cx, import_job, &job), STATUS_OK, "%s", cx->message);
  const Tensor *weight = node_input(job.graph->body->first, 1)->constant;
  cr_expect_lt((uintptr_t)weight->data - (uintptr_t)job.file.data, job.file.size);
  cr_expect_eq(tensor_get_float(weight, 1), 2);
}

static Graph *import_shaped(const char *input, Shape shape) {
  return import(small_model(), (ImportOptions){.shapes = {&(PinnedShape){input, shape}, 1}});
}

Test(import, shape_flag_fills_only_open_dimensions) {
  const Graph *graph = import_shaped("x", SHAPE(7, 2));
  cr_assert(graph, "%s", cx->message);
  cr_expect(shape_equal(region_results(graph->body).items[0]->shape, SHAPE(7, 2)));
  cr_expect_null(import_shaped("x", SHAPE(7, 3)));
  expect_message("[7,3], which does not fit [batch,2]");
  cr_expect_null(import_shaped("x", SHAPE(2)));
  cr_expect_null(import_shaped("x", SHAPE(INT64_MAX, 2)));
  cr_expect_null(import_shaped("w", SHAPE(2)));
  expect_message("no input called 'w'; it has 'x'");
}

Test(import, calls_every_prefix_truncated) {
  Bytes model = small_model();
  for (size_t size = 1; size < model.size; size++) {
    cr_expect_null(import((Bytes){model.data, size}, (ImportOptions){0}));
    expect_message("truncated");
  }
}

static void verify_graph(Context *context, void *graph) {
  (void)context;
  graph_verify(graph, "import");
}

Test(import, any_flipped_bit_is_refused_or_gives_a_sound_graph) {
  Bytes model = small_model();
  int refusals = 0;
  for (size_t bit = 0; bit < 8 * model.size; bit++) {
    uint8_t *bytes = pool_copy(cx, model.data, (int64_t)model.size, 1);
    bytes[bit / 8] ^= 1 << bit % 8;
    Graph *graph = import((Bytes){bytes, model.size}, (ImportOptions){0});
    if (graph)
      cr_expect_eq(context_try(cx, verify_graph, graph), STATUS_OK, "%s", cx->message);
    else
      refusals++;
  }
  cr_expect_gt(refusals, (int)model.size);
}

Test(import, limits_nesting_before_unpacking) {
  Bytes graph = LITERAL("");
  for (int i = 0; i < 500; i++) graph = nested(1, nested(5, nested(6, graph)));
  cr_expect_null(import(nested(7, graph), (ImportOptions){0}));
  expect_message("nest deeper than the limit");
}

Test(import, lists_each_operator_with_its_opsets) {
  Text text = text_new(cx);
  import_list_operators(&text);
  const char *old_scan = strstr(text_string(&text), "| Scan ");
  cr_assert(old_scan);
  cr_expect_lt(strstr(old_scan, "| 8 to 8 "), strchr(old_scan, '\n'));
  cr_expect(strstr(old_scan, "| 9 to 26 "));
  cr_expect_lt(strstr(text_string(&text), "| Abs "), old_scan);
}

// NumPy.

static void npy_job(Context *context, void *argument) {
  Job *job = argument;
  job->tensor = tensor_from_file(context, &(ExternalFiles){0}, job->file);
}

static const Tensor *read_npy(int version, const char *header, Bytes elements) {
  const uint8_t head[] = {version, 0, strlen(header), 0, 0, 0};
  Job job = {JOIN(LITERAL("\x93NUMPY"), (Bytes){head, version == 1 ? 4 : 6},
                  (Bytes){(const uint8_t *)header, strlen(header)}, elements)};
  context_try(cx, npy_job, &job);
  return job.tensor;
}

Test(import, reads_big_endian_npy_in_fortran_order) {
  for (int version = 1; version <= 3; version++) {
    const Tensor *tensor =
        read_npy(version, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n",
                 LITERAL("\0\0\0\3\0\1\0\4\0\2\0\5"));
    cr_assert(tensor, "%s", cx->message);
    cr_expect(shape_equal(tensor->layout.shape, SHAPE(2, 3)));
    for (int i = 0; i < 6; i++) cr_expect_eq(tensor_get_int(tensor, i), i);
  }
}

Test(import, refuses_malformed_npy) {
  static const char *const cases[][2] = {
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}",
       "takes 8 bytes, and the file holds 4"},
      {"{'descr': '<U3', 'fortran_order': False, 'shape': ()}", "'<U3' is not a float"},
      {"{'descr': '|u1', 'fortran_order': False, 'shape': (-1,)}", "plain array"},
      {"{'descr': '|u1', 'fortran_order': False, 'shape': (1", "plain array"},
      {"{'descr': '|u1', 'shape': ()}", "plain array"},
      {"{'descr", "plain array"},
  };
  for (int i = 0; i < COUNT_OF(cases); i++) {
    cr_expect_null(read_npy(1, cases[i][0], LITERAL("\0\0\0\0")));
    expect_message(cases[i][1]);
  }
}
