// The commands and options, and how each option's value is read.
#include "cli/option_table.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_THREADS = 256 };

const CommandInfo command_table[COMMAND_NONE] = {
    [COMMAND_COMPILE] = {"compile", "MODEL.onnx",
                         "Build an executable, a library, or a folder of source",
                         "  arenac compile resnet50.onnx -o resnet50 --threads 4\n"
                         "  arenac compile bert.onnx --dim sequence=1..128 --target cuda\n"
                         "  arenac compile speech.onnx --emit lib --state h_out=h_in\n"
                         "  arenac compile net.onnx --train cross-entropy --optimizer adamw\n"
                         "  arenac compile digits.onnx --emit source -o digits-source\n"},
    [COMMAND_RUN] = {"run", "MODEL.onnx", "Compile a model and run it",
                     "  arenac run resnet50.onnx -- --input image=cat.npy --top\n"
                     "  arenac run resnet50.onnx -- --memory --bench 20\n"
                     "  arenac run resnet50.onnx -- --help\n"},
    [COMMAND_PLAN] = {"plan", "MODEL.onnx", "Report the memory that a model needs",
                      "  arenac plan unet.onnx --shape image=1x3x512x512\n"
                      "  arenac plan unet.onnx --html unet.html\n"
                      "  arenac plan unet.onnx --tradeoff\n"
                      "  arenac plan bert.onnx --budget 16MiB --json\n"
                      "  arenac plan tagger.onnx -v --why cell_update_0\n"},
    [COMMAND_VERIFY] = {"verify", "MODEL.onnx",
                        "Name the first tensor that optimisation has changed",
                        "  arenac verify tagger.onnx\n"
                        "  arenac verify tagger.onnx --disable lstm -- --data samples\n"},
    [COMMAND_TUNE] = {"tune", "MODEL.onnx", "Time tilings and kernels, and store the fastest",
                      "  arenac tune unet.onnx --max-arena 8MiB -o unet.tuning\n"
                      "  arenac compile unet.onnx --max-arena 8MiB --tuning unet.tuning\n"},
    [COMMAND_EXPORT] = {"export", "MODEL.onnx",
                        "Write a checkpoint's weights into a copy of the model",
                        "  arenac export net.onnx --checkpoint net.safetensors -o trained.onnx\n"},
    [COMMAND_PACK] = {"pack", "BUFFERS.csv", "Give offsets to buffers with fixed lifetimes",
                      "  arenac pack buffers.csv -o packed.csv --timeout 2\n"
                      "  arenac pack buffers.csv --capacity 1MiB\n"},
    [COMMAND_OPS] = {"ops", NULL, "List the operators, opsets and types that compile",
                     "  arenac ops | grep Pool\n"},
};

static _Noreturn void reject(const Setting *setting, const char *expected) {
  fail_with(setting->cx, STATUS_BAD_USAGE, "%s takes %s, not '%s'", setting->option->name, expected,
            quote_for_terminal(setting->cx, setting->value));
}

// For an option whose argument lists its choices, in the order of their enum.
static int choice(const Setting *setting) {
  return words_choose(setting->cx, setting->option->name,
                      words_split(setting->cx, setting->option->argument, "|"), setting->value);
}

static bool parse_count(const char *text, int64_t *out) {
  char *end;
  errno = 0;
  *out = strtoll(text, &end, 10);
  return *text >= '0' && *text <= '9' && !*end && !errno;
}

int64_t option_parse_size(Context *cx, const char *option, const char *text) {
  static const struct {
    const char *name;
    int64_t bytes;
  } units[] = {{"", 1},          {"B", 1},     {"KiB", 1 << 10}, {"MiB", 1 << 20},
               {"GiB", 1 << 30}, {"kB", 1000}, {"MB", 1000000},  {"GB", 1000000000}};
  // The digits are kept as a fraction, so that 4.35MB is exact.
  const char *at = text, *point = NULL;
  int64_t digits = 0, divisor = 1;
  bool valid = *at >= '0' && *at <= '9';
  for (; (*at >= '0' && *at <= '9') || (*at == '.' && !point); at++) {
    if (*at == '.') {
      point = at;
      continue;
    }
    valid = valid && !__builtin_mul_overflow(digits, 10, &digits) &&
            !__builtin_add_overflow(digits, *at - '0', &digits) &&
            !__builtin_mul_overflow(divisor, point ? 10 : 1, &divisor);
  }
  at += *at == ' ';
  for (int i = 0; valid && i < COUNT_OF(units); i++) {
    int64_t scaled;
    if (!strcasecmp(at, units[i].name) && !(point && units[i].bytes == 1) &&
        !__builtin_mul_overflow(digits, units[i].bytes, &scaled))
      return scaled / divisor;
  }
  fail_with(cx, STATUS_BAD_USAGE,
            "%s takes a size in bytes, or with KiB, MiB, GiB, kB, MB or GB, not '%s'", option,
            quote_for_terminal(cx, text));
}

static void *field(const Setting *setting) {
  return (char *)setting->line + setting->option->offset;
}

static void set_flag(const Setting *setting) { *(bool *)field(setting) = true; }
static void set_text(const Setting *setting) { *(const char **)field(setting) = setting->value; }

static void set_amount(const Setting *setting) {
  char *end;
  double amount = *(double *)field(setting) = strtod(setting->value, &end);
  if (*end || !(amount >= 0)) reject(setting, "a number of at least 0");
}

static void set_emit(const Setting *setting) {
  setting->line->options.emit = (EmitKind)choice(setting);
}

static void set_target(const Setting *setting) {
  setting->line->options.target.device = (Device)choice(setting);
}

static void set_precision(const Setting *setting) {
  setting->line->options.target.precision = (Precision)choice(setting);
}

static void set_weights(const Setting *setting) {
  setting->line->options.target.weight_format = (WeightFormat)(WEIGHTS_FP16 + choice(setting));
}

static void set_cache_type(const Setting *setting) {
  setting->line->options.target.cache_format = (CacheFormat)(CACHE_FP16 + choice(setting));
}

static void set_io_precision(const Setting *setting) {
  setting->line->options.narrows_io = choice(setting);
}

static void set_threads(const Setting *setting) {
  int64_t count;
  if (!parse_count(setting->value, &count) || count < 1 || count > MAX_THREADS)
    reject(setting, pool_format(setting->cx, "a count from 1 to %d", MAX_THREADS));
  setting->line->options.target.threads = (int)count;
}

// The name may itself hold '='. Returns what follows the last one.
static const char *split_assignment(const Setting *setting, const char **out_name) {
  const char *equals = strrchr(setting->value, '=');
  if (!equals || equals == setting->value) reject(setting, setting->option->argument);
  *out_name = pool_format(setting->cx, "%.*s", (int)(equals - setting->value), setting->value);
  return equals + 1;
}

// N, or MIN..MAX. Other ways to write a range are refused with this one spelled out.
static bool parse_range(const Setting *setting, const char *text, DimRange *out) {
  Context *cx = setting->cx;
  const int digits = (int)strspn(text, "0123456789"), gap = (int)strspn(text + digits, ".-:,~ ");
  if (!parse_count(pool_format(cx, "%.*s", digits, text), &out->least) ||
      !parse_count(gap ? text + digits + gap : text, &out->largest))
    return false;
  if (gap == 1 && text[digits] == '.') return false;
  const char *meant = pool_format(cx, "%lld..%lld", (long long)min_i64(out->least, out->largest),
                                  (long long)max_i64(out->least, out->largest));
  if (gap && (gap != 2 || !starts_with(text + digits, "..")))
    reject(setting, pool_format(cx, "a range with two dots, as in %s", meant));
  if (out->least > out->largest)
    reject(setting, pool_format(cx, "the least size first, as in %s", meant));
  if (gap && out->largest > MAX_ELEMENTS)
    reject(setting, pool_format(cx, "sizes of at most %lld", (long long)MAX_ELEMENTS));
  return true;
}

static void add_dim(const Setting *setting) {
  DimRange dim;
  if (!parse_range(setting, split_assignment(setting, &dim.name), &dim))
    reject(setting, "NAME=N or NAME=MIN..MAX, as in batch=4 or length=1..512");
  PUSH(setting->cx, &setting->line->options.import.dims, dim);
}

static void add_bound(const Setting *setting) {
  SizeBound bound;
  if (!parse_count(split_assignment(setting, &bound.name), &bound.largest) ||
      bound.largest > MAX_ELEMENTS)
    reject(setting, "NAME=N, as in boxes=100");
  PUSH(setting->cx, &setting->line->options.import.bounds, bound);
}

// A name may hold an x, so only commas part it from its neighbours.
static Words split_axes(Context *cx, const char *text) {
  Words axes = {0}, pieces = *text ? words_split(cx, text, ",") : (Words){0};
  for (int i = 0; i < pieces.count; i++)
    words_append(
        cx, &axes,
        words_split(cx, pieces.items[i], isdigit((unsigned char)*pieces.items[i]) ? "xX" : ""));
  return axes;
}

static void add_shape(const Setting *setting) {
  PinnedShape pinned = {0};
  const char *text = split_assignment(setting, &pinned.input);
  const Words axes = split_axes(setting->cx, text);
  if (axes.count > MAX_RANK) reject(setting, pool_format(setting->cx, "at most %d axes", MAX_RANK));
  for (int i = 0; i < axes.count; i++) {
    DimRange *open = &pinned.open[i];
    if (isalpha((unsigned char)*axes.items[i]) && strchr(text, ','))
      open->name = axes.items[i];
    else if (!parse_range(setting, axes.items[i], open))
      reject(setting, "INPUT=DIMS, as in image=1x3x224x224, audio=1x400..16000 or mask=1,length");
    const bool is_number = !open->name && open->least == open->largest;
    shape_push(setting->cx, &pinned.shape, is_number ? extent_from(open->least) : OPEN_AXIS);
  }
  PUSH(setting->cx, &setting->line->options.import.shapes, pinned);
}

static void set_workspace(const Setting *setting) {
  const char *value = setting->value;
  bool least = !strcmp(value, "min"), fast = !strcmp(value, "fast");
  if (!least && !fast && (*value < '0' || *value > '9')) reject(setting, "min, fast or a size");
  int64_t extra = least  ? 0
                  : fast ? WORKSPACE_FAST
                         : option_parse_size(setting->cx, setting->option->name, value);
  setting->line->options.pipeline.extra_workspace = extra;
  setting->line->options.target.spends_workspace = extra > 0;
  setting->line->options.target.spends_freely = fast;
}

static int64_t size_or_min(const Setting *setting, int64_t min) {
  const char *value = setting->value;
  if (!strcmp(value, "min")) return min;
  if (*value < '0' || *value > '9') reject(setting, "min or a size");
  return option_parse_size(setting->cx, setting->option->name, value);
}

static void set_max_arena(const Setting *setting) {
  PipelineOptions *pipeline = &setting->line->options.pipeline;
  pipeline->limits_arena = true;
  pipeline->max_arena = size_or_min(setting, ARENA_SMALLEST);
}

static void set_budget(const Setting *setting) {
  PipelineOptions *pipeline = &setting->line->options.pipeline;
  pipeline->limits_total = true;
  pipeline->budget = size_or_min(setting, BUDGET_SMALLEST);
}

static void set_allowances(const Setting *setting) {
  Context *cx = setting->cx;
  Words names = {0}, parts = words_split(cx, setting->value, ",");
  words_add(cx, &names, cuda_library_names);
  for (int i = 0; i < parts.count; i++) {
    const char *name,
        *size = split_assignment(&(Setting){cx, setting->option, parts.items[i]}, &name);
    setting->line->options.allowances[words_choose(cx, "library", names, name)] =
        option_parse_size(cx, setting->option->name, size);
  }
}

static void add_disabled(const Setting *setting) {
  Context *cx = setting->cx;
  Words known = pipeline_switch_names(cx), names = words_split(cx, setting->value, ",");
  words_add(cx, &known, cuda_library_names);
  for (int i = 0; i < names.count; i++) words_choose(cx, "--disable name", known, names.items[i]);
  const char **disabled = &setting->line->options.disabled;
  *disabled = *disabled ? pool_format(cx, "%s,%s", *disabled, setting->value) : setting->value;
}

static void set_dump(const Setting *setting) {
  Words passes = pipeline_pass_names(setting->cx);
  ADD_WORDS(setting->cx, &passes, "all");
  words_choose(setting->cx, "pass", passes, setting->value);
  setting->line->options.pipeline.dump_after = setting->value;
}

static void add_verbosity(const Setting *setting) {
  setting->line->verbosity += strcmp(setting->option->name, "-vv") ? 1 : 2;
}

static void set_progress(const Setting *setting) {
  setting->line->progress = (ProgressMode)choice(setting);
}

static void add_why(const Setting *setting) {
  PUSH(setting->cx, &setting->line->why, setting->value);
}

static void add_state(const Setting *setting) {
  PUSH(setting->cx, &setting->line->options.states, setting->value);
}

static void add_last(const Setting *setting) {
  PUSH(setting->cx, &setting->line->options.last_only, setting->value);
}

// Training.

static TrainingOptions *training_of(const Setting *setting) {
  setting->line->options.training_flag = setting->option->name;
  return &setting->line->options.pipeline.training;
}

static TrainedPart *trained_part_of(const Setting *setting) {
  setting->line->options.training_flag = setting->option->name;
  return &setting->line->options.import.trained;
}

static void set_result(const Setting *setting, bool is_loss) {
  TrainedPart *part = trained_part_of(setting);
  if (part->result && part->result_is_loss != is_loss)
    fail_with(setting->cx, STATUS_BAD_USAGE,
              "--prediction needs --train cross-entropy, mse or bce");
  part->result = setting->value;
  part->result_is_loss = is_loss;
}

static void set_prediction(const Setting *setting) { set_result(setting, false); }

static void set_loss(const Setting *setting) {
  Words losses = {0};
  ADD_WORDS(setting->cx, &losses, "cross-entropy", "mse", "bce");
  const int known = words_find(losses, setting->value);
  TrainingOptions *training = training_of(setting);
  if (training->loss == LOSS_GIVEN) trained_part_of(setting)->result = NULL;
  training->loss = known < 0 ? LOSS_GIVEN : (Loss)(LOSS_CROSS_ENTROPY + known);
  setting->line->options.target.trains = true;
  if (known < 0) set_result(setting, true);
}

static void add_trainable(const Setting *setting) {
  words_append(setting->cx, &trained_part_of(setting)->patterns,
               words_split(setting->cx, setting->value, ","));
}

static void set_optimizer(const Setting *setting) {
  training_of(setting)->optimizer = (OptimizerKind)choice(setting);
}

// From 0 up to but not including `end`.
static bool parse_hyperparameter(const char *text, double end, Hyperparameter *out) {
  char *rest;
  *out = (Hyperparameter){true, strtod(text, &rest)};
  return rest != text && !*rest && out->value >= 0 && out->value < end;
}

static void set_hyperparameter(const Setting *setting) {
  training_of(setting);
  if (!parse_hyperparameter(setting->value, INFINITY, field(setting)))
    reject(setting, "a number of at least 0");
}

static void set_clip_norm(const Setting *setting) {
  Hyperparameter *norm = &training_of(setting)->clip_norm;
  if (!parse_hyperparameter(setting->value, INFINITY, norm) || norm->value == 0)
    reject(setting, "a number above 0");
}

static void set_betas(const Setting *setting) {
  Hyperparameter *betas = training_of(setting)->betas;
  const Words pair = words_split(setting->cx, setting->value, ",");
  if (pair.count != 2 || !parse_hyperparameter(pair.items[0], 1, &betas[0]) ||
      !parse_hyperparameter(pair.items[1], 1, &betas[1]))
    reject(setting, "two numbers of at least 0 and below 1, as in 0.9,0.999");
}

static void set_accumulate(const Setting *setting) {
  int64_t *runs = &training_of(setting)->accumulate;
  if (!parse_count(setting->value, runs) || *runs < 1) reject(setting, "a count of at least 1");
}

static void set_parallel(const Setting *setting) {
  training_of(setting)->parallel = (Parallel)(PARALLEL_MPI + choice(setting));
}

static void set_initialize(const Setting *setting) {
  TrainingOptions *training = training_of(setting);
  training->initializes = true;
  if (!parse_count(setting->value, &training->seed)) reject(setting, "a whole number as its seed");
}

static void set_capacity(const Setting *setting) {
  PackCommand *pack = &setting->line->pack;
  pack->has_capacity = true;
  pack->capacity = option_parse_size(setting->cx, setting->option->name, setting->value);
}

enum {
  COMPILE = 1 << COMMAND_COMPILE,
  PLAN = 1 << COMMAND_PLAN,
  VERIFY = 1 << COMMAND_VERIFY,
  EXPORT = 1 << COMMAND_EXPORT,
  PACK = 1 << COMMAND_PACK,
  TUNE = 1 << COMMAND_TUNE,
  ONE_PLAN = COMPILE | 1 << COMMAND_RUN | PLAN | VERIFY,
  MODEL = ONE_PLAN | TUNE,
  NONE = 1 << COMMAND_NONE,
  ANY = MODEL | EXPORT | PACK | 1 << COMMAND_OPS | NONE,
};

#define AT(member) offsetof(CommandLine, member)
#define TRAINING_AT(member) AT(options.pipeline.training.member)

// clang-format off
const Option option_table[] = {
  {"-o", "--output", "OUT", COMPILE, set_text, AT(output),
   "where to write; by default, the model's name in this folder"},
  {"-o", "--output", "FILE", TUNE, set_text, AT(output),
   "where to store the choices"},
  {"-o", "--output", "OUT.onnx", EXPORT, set_text, AT(output),
   "where to write the trained model"},
  {"--checkpoint", NULL, "FILE", EXPORT, set_text, AT(checkpoint),
   "the safetensors file that training saved"},
  {"-o", "--output", "OUT.csv", PACK, set_text, AT(output),
   "where to write; by default, standard output"},
  {"--emit", NULL, "exe|lib|source", COMPILE | PLAN, set_emit, 0,
   "an executable (default), a library, or a folder that meson builds"},
  {"--name", NULL, "NAME", COMPILE, set_text, AT(options.name),
   "the prefix of a library's symbols; by default, the model's name"},
  {"--json", NULL, NULL, COMPILE | PLAN, set_flag, AT(json),
   "print the plan, with every buffer, as JSON"},
  {"--tradeoff", NULL, NULL, PLAN, set_flag, AT(tradeoff),
   "list the plans that --max-arena and --budget choose among"},
  {"--growth", NULL, NULL, PLAN, set_flag, AT(growth),
   "add to the JSON how memory grows with each range, and what fits a limit"},
  {"--html", NULL, "FILE", PLAN, set_text, AT(html),
   "write a page with a map of the arena, for a browser"},
  {"--csv", NULL, "FILE", PLAN, set_text, AT(csv),
   "write the arena's buffers as a problem for arenac pack"},
  {"--tolerance", NULL, "X", VERIFY, set_amount, AT(tolerance),
   "the relative L2 error allowed; with --weights, of the outputs"},
  {"--capacity", NULL, "SIZE", PACK, set_capacity, 0,
   "stop at the first packing that fits"},
  {"--timeout", NULL, "SECONDS", PACK, set_amount, AT(pack.timeout),
   "how long to search (default 10)"},

  {"--target", NULL, "cpu|cuda", MODEL, set_target, 0,
   "where the model runs (default cpu)"},
  {"--arch", NULL, "NAME", MODEL, set_text, AT(options.target.arch),
   "native (default), x86-64-v3, x86-64-v4+vnni, aarch64, generic, sm_80, ..."},
  {"--emulate", NULL, NULL, MODEL, set_flag, AT(options.emulate),
   "build the CUDA source for the host, against the emulator"},
  {"--threads", NULL, "N", MODEL, set_threads, 0,
   "CPU threads (default 1)"},
  {"--precision", NULL, "fp32|tf32|fp16", MODEL, set_precision, 0,
   "how CUDA computes a float32 model (default fp32)"},
  {"--io-precision", NULL, "fp32|fp16", MODEL, set_io_precision, 0,
   "fp16 makes a model's float32 inputs, outputs and states float16"},
  {"--weights", NULL, "fp16|int8|int4", MODEL, set_weights, 0,
   "round a float model's large weights, and keep them so"},
  {"--dim", NULL, "NAME=N|MIN..MAX", MODEL, add_dim, 0,
   "pin a symbolic dimension, or let it vary from run to run"},
  {"--bound", NULL, "NAME=N", MODEL, add_bound, 0,
   "the most that a size which depends on the data may be"},
  {"--shape", NULL, "INPUT=DIMS", MODEL, add_shape, 0,
   "give an input's shape, as in image=1x3x224x224 or audio=1x400..16000"},
  {"--sample", NULL, "DIR", MODEL, set_text, AT(options.import.sample_folder),
   "take shapes from DIR/input_N.pb or .npy"},
  {"--state", NULL, "OUTPUT=INPUT", MODEL, add_state, 0,
   "carry an output into the next run's input; * pairs many"},
  {"--cache-type", NULL, "fp16|int8", MODEL, set_cache_type, 0,
   "hold the states that are attention's keys and values in that type"},
  {"--last", NULL, "OUTPUT", MODEL, add_last, 0,
   "compute only the last position of that output's sequence"},
  {"--workspace", NULL, "min|fast|SIZE", MODEL, set_workspace, 0,
   "how far kernels may raise the peak for speed (default min)"},
  {"--max-arena", NULL, "SIZE|min", MODEL, set_max_arena, 0,
   "tile and recompute until the arena fits, as fast as that allows"},
  {"--budget", NULL, "SIZE|min", MODEL, set_budget, 0,
   "cap all the memory, streaming the weights that do not fit"},
  {"--allowance", NULL, "NAME=SIZE,...", MODEL, set_allowances, 0,
   "what --budget sets aside on CUDA (default cudnn=256MiB,cublas=192MiB)"},
  {"--disable", NULL, "NAME,...", MODEL, add_disabled, 0,
   "turn off passes, fusion rules, reuse, cudnn or cublas"},
  {"--tuning", NULL, "FILE", ONE_PLAN, set_text, AT(options.tuning),
   "make the choices that arenac tune stored"},

  {"--train", NULL, "LOSS", MODEL, set_loss, 0,
   "compile a training step: cross-entropy, mse, bce, or a scalar output's name"},
  {"--prediction", NULL, "TENSOR", MODEL, set_prediction, 0,
   "what the loss compares with the labels; by default, the first float output"},
  {"--trainable", NULL, "PATTERN,...", MODEL, add_trainable, 0,
   "the initializers to train, as in 'layer4.*,fc.*'; by default, all"},
  {"--initialize", NULL, "SEED", MODEL, set_initialize, 0,
   "start from random weights, drawn as PyTorch's layers draw them"},
  {"--optimizer", NULL, "sgd|adamw", MODEL, set_optimizer, 0,
   "how the weights are updated (default sgd)"},
  {"--learning-rate", NULL, "X", MODEL, set_hyperparameter, TRAINING_AT(learning_rate),
   "the size of an update (default 0.001)"},
  {"--momentum", NULL, "X", MODEL, set_hyperparameter, TRAINING_AT(momentum),
   "of sgd (default 0, which keeps no buffers)"},
  {"--weight-decay", NULL, "X", MODEL, set_hyperparameter, TRAINING_AT(weight_decay),
   "by default 0 for sgd, and 0.01 for adamw"},
  {"--betas", NULL, "X,Y", MODEL, set_betas, 0,
   "of adamw (default 0.9,0.999)"},
  {"--epsilon", NULL, "X", MODEL, set_hyperparameter, TRAINING_AT(epsilon),
   "of adamw (default 1e-8)"},
  {"--accumulate", NULL, "N", MODEL, set_accumulate, 0,
   "update every N runs, by the mean of their gradients"},
  {"--clip-norm", NULL, "X", MODEL, set_clip_norm, 0,
   "scale the gradients down to a joint norm of at most X"},
  {"--parallel", NULL, "mpi|nccl", MODEL, set_parallel, 0,
   "share each batch among the processes that mpirun starts"},

  {"-v", "--verbose", NULL, ONE_PLAN, add_verbosity, 0,
   "log each fusion, and each near miss with its reason"},
  {"-vv", NULL, NULL, ONE_PLAN, add_verbosity, 0,
   "also log every step of the matcher"},
  {"--why", NULL, "NAME", ONE_PLAN, add_why, 0,
   "tell what became of a tensor, node, module, buffer or rule"},
  {"--dump-ir", NULL, "PASS|all", ONE_PLAN, set_dump, 0,
   "log the IR after a pass"},
  {"--dot", NULL, "FILE", ONE_PLAN, set_text, AT(dot),
   "write a Graphviz picture of the graph, with fused groups boxed"},
  {"--progress", NULL, "auto|always|never", MODEL, set_progress, 0,
   "show how far a long command is; by default, on a terminal"},

  {"--version", NULL, NULL, ANY, set_flag, AT(version),
   "print the version"},
  {"--help", "-h", NULL, ANY, set_flag, AT(help),
   "print this"},
  {0},
};
// clang-format on
