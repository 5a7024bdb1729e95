// The log, the matcher's trace and the picture.
#include "report/log.h"
#include "report/picture.h"
#include "tests/fuse/model.h"

#include <stdlib.h>
#include <string.h>

#define HOSTILE "a\"b\n&lt;{"
#define EXPECT_PART(text, part) cr_expect(strstr(text, part), "no '%s' in:\n%s", part, text)

static void ten_layers(Model *m, const void *variant) {
  (void)variant;
  Value *x = model_input(m, SHAPE(1, 2, 3, 3));
  for (int i = 0; i < 10; i++) {
    m->next_name = pool_format(m->cx, "conv%d", i);
    x = conv(m, x, weight(m, SHAPE(2, 2, 1, 1)), NULL);
    x->name = pool_format(m->cx, "raw%d", i);
    if (i == 9) output(m, x);
    m->next_name = i ? pool_format(m->cx, "norm%d", i) : HOSTILE;
    x = batch_norm(m, x);
  }
  output(m, mul(m, x, unary(m, OP_SIGMOID, x)));
}

static const char *log_of(const Graph *graph) {
  Text text = text_new(graph->cx);
  log_print(graph, &text);
  return text_string(&text);
}

Test(explain, the_log_collapses_repeats_but_not_near_misses) {
  Graph *graph = FUSE(ten_layers, NULL, "gelu");
  const char *log = log_of(graph);
  EXPECT_PART(log, "batchnorm: folded a\"b\\x0a&lt;{ into conv0\n");
  EXPECT_PART(log, "batchnorm: folded norm2 into conv2\nbatchnorm: ... and 6 more like it\n");
  EXPECT_PART(log, "batchnorm: not folded at norm9: raw9 is a graph output");
  EXPECT_PART(log, "batchnorm           9        1\n");
  EXPECT_PART(log, "gelu         disabled\n");
  cr_expect_null(strstr(log, "norm8"));
  cr_expect_str_eq(log, log_of(FUSE(ten_layers, NULL, "gelu")));
  graph->cx->verbosity = 2;
  EXPECT_PART(log_of(graph), "folded norm8 into conv8");
}

static void add_miss(Graph *graph, int number, MissCost cost) {
  remark(graph, REMARK_MISSED, "lstm", NULL, "no match at cell%d", number)->cost = cost;
}

Test(explain, the_costliest_repeats_are_shown_and_the_rest_summed) {
  Graph *graph = model_build(ten_layers, NULL);
  add_miss(graph, 0, (MissCost){true});
  add_miss(graph, 1, (MissCost){0});
  EXPECT_PART(log_of(graph), "cell0; costs no more steps\nlstm: no match at cell1\n");
  add_miss(graph, 2, (MissCost){true, 1, 2048, .per_trip = true});
  add_miss(graph, 3, (MissCost){true, 3});
  add_miss(graph, 4, (MissCost){true, 1, 100});
  add_miss(graph, 5, (MissCost){true, 1, 20});
  add_miss(graph, 6, (MissCost){true, 1, 8});
  EXPECT_PART(
      log_of(graph),
      "lstm: no match at cell3; costs 3 more steps\n"
      "lstm: no match at cell2; costs 1 more step and 2.00 KiB of intermediates, each trip\n"
      "lstm: no match at cell4; costs 1 more step and 100 B of intermediates\n"
      "lstm: ... and 4 more like it; together they cost 2 more steps and 28 B of");
}

Test(explain, the_trace_is_indented_by_depth) {
  Graph *graph = model_build(ten_layers, NULL);
  char *trace;
  size_t size;
  graph->cx->log = open_memstream(&trace, &size);
  graph->cx->verbosity = 2;
  model_fuse(graph, false);
  fclose(graph->cx->log);
  EXPECT_PART(trace, "silu: conv0: expected Mul, found Conv\n");
  EXPECT_PART(trace, "silu:   Sigmoid_21: matches Sigmoid\n");
  free(trace);
}

Test(explain, the_picture_boxes_what_became_one_step) {
  Graph *graph = model_build(ten_layers, NULL);
  Graph *imported = graph_clone(graph);
  model_fuse(graph, false);
  Text text = text_new(graph->cx);
  picture_print(imported, graph, &text);
  const char *picture = text_string(&text);
  EXPECT_PART(picture, "    label=\"conv, by batchnorm\";\n"
                       "    n1 [label=\"Conv\\nconv0\"];\n"
                       "    n2 [label=\"BatchNormalization\\na\\\"b\\\\x0a&amp;lt;{\"];\n"
                       "  }\n");
  EXPECT_PART(picture, "\n  n19 [label=\"Conv\\nconv9\"];\n");
  EXPECT_PART(picture, "n1 -> n2 [label=\"[1,2,3,3]\"];\n");
}
