cpu_narrow_runtime = files(
  'depthwise.c', 'dot_tile.c', 'finish.c', 'gather.c', 'integer.c', 'pool.c', 'quantizing.c',
  'rounded.c', 'sum.c', 'three_taps.c', 'widened.c',
)
runtime_files += cpu_narrow_runtime + files(
  'amx.h', 'bytes.h', 'dot_tile.h', 'dots.h', 'finish.h', 'floats.h', 'gather.h', 'integer.h',
  'layout.h', 'panel.h', 'three_taps.h',
)
