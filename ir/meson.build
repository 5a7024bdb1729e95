ir_sources = files(
  'activation.c',
  'build.c',
  'build_node.c',
  'build_varying.c',
  'derivatives.c',
  'descriptor.c',
  'dtype.c',
  'evaluate.c',
  'fold_prefix.c',
  'fold_sizes.c',
  'gradient.c',
  'graph.c',
  'graph_clone.c',
  'graph_print.c',
  'graph_verify.c',
  'halves.c',
  'lineage.c',
  'late.c',
  'liveness.c',
  'narrow.c',
  'part.c',
  'plan.c',
  'plan_samples.c',
  'plan_verify.c',
  'reach.c',
  'remark.c',
  'scalar.c',
  'shape.c',
  'target.c',
  'tensor.c',
  'varying.c',
)
subdir('extent')
subdir('primitives')

ir_library = static_library('ir', ir_sources, dependencies: [base, formats])
ir = declare_dependency(link_with: ir_library, dependencies: [base, formats])
