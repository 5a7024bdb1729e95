// Sums over all the pixels for each channel: a batch norm's statistics and the sums behind its
// gradients, and the gradient of a depthwise convolution's filters. Each is one pass over its
// images, with a job for every few channels (teams.cuh).
#include "runtime/cuda/channels.cuh"
#include "runtime/cuda/teams.cuh"

namespace arenac {
namespace {

constexpr int WIDTH = Channels::width;

template <bool Wide> struct ChannelSums {
  using Index = int;
  struct Total {
    double at[2][WIDTH];
  };
  static_assert(sizeof(Total) == AC_CUDA_CHANNEL_SUM_BYTES, "as planned");

  AcCudaChannelSums how;
  const void *terms;
  AcCudaScaled input;
  const double *addend;
  double *y;

  AC_DEVICE Total identity() const { return {}; }
  AC_DEVICE Total combine(Total a, const Total &b) const {
    AC_UNROLL for (int i = 0; i < WIDTH; i++) a.at[0][i] += b.at[0][i], a.at[1][i] += b.at[1][i];
    return a;
  }
  AC_DEVICE bool counts(float scaled) const {
    const AcActivation &bounds = how.bounds;
    return bounds.function == AC_RELU ? scaled > 0 : scaled > bounds.alpha && scaled < bounds.beta;
  }
  AC_DEVICE Total term(int job, int pixel) const {
    arenac::Index index = unravel<AC_CUDA_COLUMN>(how.x, pixel);
    index.at[AC_CUDA_COLUMN] = job * WIDTH;
    Channels x = load_channels<Wide>(how.x, input.x, index);
    Channels each = load_channels<Wide>(how.terms, terms, index);
    if (how.bounds.function != AC_IDENTITY) {
      Scaling scaled(input, job * WIDTH, how.x.extents[AC_CUDA_COLUMN]);
      AC_UNROLL for (int i = 0; i < WIDTH; i++) each.at[i] = counts(scaled(x, i)) ? each.at[i] : 0;
    }
    Total total;
    AC_UNROLL for (int i = 0; i < WIDTH; i++) {
      total.at[0][i] = each.at[i], total.at[1][i] = (double)each.at[i] * x.at[i];
    }
    return total;
  }
  AC_DEVICE void store(int job, const Total &total) const {
    AC_UNROLL for (int i = 0; i < 2 * WIDTH; i++) {
      arenac::Index index = {0, 0, 0, i / WIDTH, job * WIDTH + i % WIDTH};
      if (index.at[AC_CUDA_COLUMN] >= how.y.extents[AC_CUDA_COLUMN]) continue;
      y[locate(how.y, index)] =
          total.at[i / WIDTH][i % WIDTH] + (addend ? addend[locate(how.addend, index)] : 0);
    }
  }
};

// A job takes a few taps of its channels, so that it reads dy once for them all.
template <bool Wide> struct FilterSums {
  static constexpr int TAPS = AC_CUDA_TAPS_A_JOB;
  using Index = int;
  struct Total {
    float at[TAPS][WIDTH];
  };
  static_assert(sizeof(Total) == AC_CUDA_TAP_SUM_BYTES, "as planned");

  AcCudaConv conv;
  AcActivation activation;
  AcCudaScaled input;
  AcCudaOperands operands;
  int channel_jobs;

  AC_DEVICE int first_channel(int job) const { return job % channel_jobs * WIDTH; }
  // As an index of the weights, whose first is not 0 past the last tap.
  AC_DEVICE arenac::Index first_tap(int job) const {
    return unravel<AC_CUDA_COLUMN>(conv.product.y, job / channel_jobs * TAPS);
  }
  AC_DEVICE void move_on(arenac::Index &tap) const {
    AC_UNROLL for (int axis = AC_CUDA_SPATIAL; axis >= 0; axis--) {
      if (++tap.at[axis] < conv.product.y.extents[axis] || axis == 0) break;
      tap.at[axis] = 0;
    }
  }

  AC_DEVICE Total identity() const { return {}; }
  AC_DEVICE Total combine(Total a, const Total &b) const {
    AC_UNROLL_BY(TAPS) for (int tap = 0; tap < TAPS; tap++) {
      AC_UNROLL for (int i = 0; i < WIDTH; i++) a.at[tap][i] += b.at[tap][i];
    }
    return a;
  }
  AC_DEVICE Total term(int job, int pixel) const {
    const AcCudaTensor &image = conv.product.a;
    arenac::Index output = unravel<AC_CUDA_COLUMN>(conv.product.b, pixel), tap = first_tap(job);
    output.at[AC_CUDA_COLUMN] = first_channel(job);
    Channels dy = load_channels<Wide>(conv.product.b, operands.b, output);
    Scaling scaled(input, first_channel(job), image.extents[AC_CUDA_COLUMN]);
    Total total = {};
    AC_UNROLL_BY(TAPS) for (int t = 0; t < TAPS; t++, move_on(tap)) {
      arenac::Index source = output;
      bool inside = tap.at[0] == 0;
      AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
        int &at = source.at[axis + 1];
        at = at * conv.window.stride[axis] + tap.at[axis + 1] * conv.window.dilation[axis] -
             conv.window.pad_begin[axis];
        inside &= (unsigned)at < (unsigned)image.extents[axis + 1];
      }
      if (!inside) continue;
      Channels x = load_channels<Wide>(image, input.x, source);
      AC_UNROLL for (int i = 0; i < WIDTH; i++) {
        total.at[t][i] = dy.at[i] * rectify(activation, scaled(x, i));
      }
    }
    return total;
  }
  AC_DEVICE void store(int job, const Total &total) const {
    arenac::Index tap = first_tap(job);
    AC_UNROLL_BY(TAPS) for (int t = 0; t < TAPS; t++, move_on(tap)) {
      AC_UNROLL for (int i = 0; i < WIDTH; i++) {
        arenac::Index index = tap;
        index.at[0] = first_channel(job) + i;
        if (tap.at[0] != 0 || index.at[0] >= conv.product.y.extents[0]) continue;
        float addend = operands.residual ? load_one<float>(operands.residual,
                                                           locate(conv.product.residual, index))
                                         : 0;
        store_one<float>(operands.y, locate(conv.product.y, index), total.at[t][i] + addend);
      }
    }
  }
};

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_channel_sums(AcRun *run, const AcCudaChannelSums *sums, const void *terms,
                          const void *x, const void *addend, const void *scale, const void *shift,
                          void *y, void *workspace) {
  AcCudaTeams teams = ac_cuda_pixel_teams(ac_cuda_channel_jobs(sums->x.extents[AC_CUDA_COLUMN]),
                                          ac_cuda_count(&sums->x, AC_CUDA_COLUMN));
  with_flag(has_whole_channels(sums->terms) && has_whole_channels(sums->x), [&](auto wide) {
    ChannelSums<decltype(wide)::value> job = {*sums,
                                              terms,
                                              {x, scale, shift},
                                              static_cast<const double *>(addend),
                                              static_cast<double *>(y)};
    ac_cuda_reduce(run, job, teams, workspace);
  });
}

void ac_cuda_filter_gradient(AcRun *run, const AcCudaWeightGradient *gradient, const void *x,
                             const void *dy, const void *addend, const void *scale,
                             const void *shift, void *y, void *workspace) {
  const AcCudaProduct &product = gradient->conv.product;
  int channels = product.y.extents[0], taps = ac_cuda_count(&product.y, AC_CUDA_AXES) / channels;
  AcCudaTeams teams = ac_cuda_pixel_teams(ac_cuda_depthwise_jobs(channels, taps),
                                          ac_cuda_count(&product.b, AC_CUDA_COLUMN));
  with_flag(has_whole_channels(product.a) && has_whole_channels(product.b), [&](auto wide) {
    FilterSums<decltype(wide)::value> job = {gradient->conv,
                                             gradient->input_activation,
                                             {x, scale, shift},
                                             {x, dy, nullptr, addend, y},
                                             (int)ac_cuda_channel_jobs(channels)};
    ac_cuda_reduce(run, job, teams, workspace);
  });
}
