// A window sliding over a batch of images, as convolution and pooling have it, and its cutting into
// strips. Images have three spatial axes, Z, Y and X; a flat one lacks Z, and a signal lies along
// Y.
#ifndef ARENAC_RUNTIME_CPU_WINDOW_H
#define ARENAC_RUNTIME_CPU_WINDOW_H

#include "runtime/cpu/strip.h"

// Tap t of output o lies at o * stride + t * dilation - pad, and input i at i * spread. A
// transposed convolution is one with a spread, a stride of 1 and its taps reversed. An absent axis
// is all zeros.
typedef struct {
  int64_t input, output, taps;
  int64_t stride, dilation, pad, spread;
} AcAxis;

// An image's strides.
typedef struct {
  int64_t image, channel, z, y, x;
} AcImage;

typedef struct {
  int64_t images;
  AcAxis z, y, x;
  AcImage input, output, residual;
} AcWindow;

int64_t ac_window_taps(const AcWindow *window);
// Threads share the output by lines. Those are its rows, through every plane of every image, unless
// it is a short, wide band, when they are its columns.
bool ac_window_lines_are_columns(const AcWindow *window);
int64_t ac_window_lines(const AcWindow *window);
int64_t ac_window_line_pixels(const AcWindow *window);

typedef void AcStripVisitor(void *visitor, const AcStrip *strip);

// Visits strips that cover a range of lines once.
void ac_window_walk(const AcWindow *window, int64_t first_line, int64_t end_line,
                    AcStripVisitor *visit, void *visitor);

#endif
