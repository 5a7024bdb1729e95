passes_sources += files(
  'activations.c', 'attention.c', 'batchnorm.c', 'cell.c', 'chain.c', 'elementwise.c', 'epilogue.c',
  'fuse.c', 'layer.c', 'match.c', 'norms.c', 'recurrence.c', 'rule.c', 'view.c',
)
