frontend_sources += files(
  'domain.c',
  'estimator.c',
  'forest.c',
  'forest_walk.c',
  'linear.c',
  'lookup.c',
  'preprocess.c',
  'svm.c',
  'trees.c',
)
