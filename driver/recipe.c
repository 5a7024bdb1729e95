// Chooses the runtime's files for a target, folder by folder, and the flags of each.
#include "driver/recipe.h"

#include "base/files.h"
#include "codegen/cpu/arch.h"
#include "codegen/cuda/kernel_files.h"

#include <string.h>

#define NARROW_KERNELS "runtime/cpu/narrow/"
#define EMULATOR_HEADER "runtime/emulator/emulator.h"

enum {
  HOSTED = PRODUCT_EXECUTABLE | PRODUCT_LIBRARY,
  LIBRARIES = PRODUCT_LIBRARY | PRODUCT_FREESTANDING,
  EVERYTHING = HOSTED | LIBRARIES,
};

// The first row that a path starts with decides.
static unsigned products_of(const char *path) {
  static const struct {
    const char *start;
    unsigned products;
  } rows[] = {
      {"runtime/host/freestanding.c", PRODUCT_FREESTANDING},
      {"runtime/host/hosted.c", HOSTED},
      {"runtime/host/checkpoint.c", HOSTED},
      {"runtime/host/cpu_read_ahead.c", HOSTED},
      {"runtime/host/lifetimes.c", HOSTED},
      {"runtime/host/process.c", HOSTED},
      {"runtime/host/trace.c", HOSTED},
      {"runtime/cpu/threads.c", HOSTED},
      {"runtime/formats/element.c", HOSTED},
      {"runtime/formats/error.c", HOSTED},
      {"runtime/formats/json_", HOSTED},
      {"runtime/formats/mapping.c", HOSTED},
      {"runtime/formats/replacement.c", HOSTED},
      {"runtime/formats/safetensors", HOSTED},
      {INTERFACE_FILE, LIBRARIES},
      {"runtime/exe/", PRODUCT_EXECUTABLE},
      {"runtime/parallel/job.c", PRODUCT_EXECUTABLE},
      {"runtime/parallel/", HOSTED},
      {"runtime/formats/", PRODUCT_EXECUTABLE},
  };
  for (int i = 0; i < COUNT_OF(rows) && !ends_with(path, ".h"); i++)
    if (starts_with(path, rows[i].start)) return rows[i].products;
  return EVERYTHING;
}

static bool is_wanted_in_parallel(const Recipe *recipe, const char *name) {
  if (starts_with(name, "emulated")) return recipe->is_emulated;
  return !starts_with(name, recipe->is_cuda ? "cpu" : "cuda");
}

static bool calls_narrow_kernels(const Recipe *recipe) {
  return strstr(recipe->program.text, "#include \"" NARROW_KERNELS);
}

static bool is_wanted(const Recipe *recipe, const char *path) {
  if (!(products_of(path) & recipe->products)) return false;
  if (starts_with(path, "runtime/host/alone.c")) return !recipe->is_parallel;
  if (starts_with(path, "runtime/parallel/"))
    return recipe->is_parallel && is_wanted_in_parallel(recipe, path_name(path));
  if (starts_with(path, "runtime/host/cpu") || starts_with(path, "runtime/exe/cpu"))
    return !recipe->is_cuda;
  if (starts_with(path, "runtime/host/cuda") || starts_with(path, "runtime/exe/cuda"))
    return recipe->is_cuda;
  if (starts_with(path, NARROW_KERNELS) && !ends_with(path, "/layout.h")) // which lookups read
    return calls_narrow_kernels(recipe);
  if (starts_with(path, "runtime/cpu/")) return !recipe->is_cuda || recipe->is_emulated;
  if (starts_with(path, "runtime/emulator/")) return recipe->is_emulated;
  if (!starts_with(path, "runtime/cuda/")) return true;
  if (!recipe->is_cuda) return false;
  if (ends_with(path, ".cu")) return cuda_needs_kernel_file(&recipe->program, path);
  if (!ends_with(path, ".c")) return true;
  if (starts_with(path_name(path), "cudnn")) return recipe->program.uses_cudnn;
  return !starts_with(path_name(path), "cublas") || recipe->program.uses_cublas;
}

static Group group_of(Context *cx, const Recipe *recipe, const char *name, Tool tool,
                      const char *folder, const char *suffix) {
  Group group = {name, tool};
  for (int i = 0; i < recipe->files.count; i++) {
    const char *path = recipe->files.items[i]->path;
    if (starts_with(path, folder) && ends_with(path, suffix)) PUSH(cx, &group.sources, path);
  }
  if (tool == TOOL_CC)
    ADD_WORDS(cx, &group.flags, "-std=c11", "-D_DEFAULT_SOURCE", "-D_XOPEN_SOURCE=700");
  if (tool != TOOL_NVCC)
    ADD_WORDS(cx, &group.flags, "-O2", "-ffunction-sections", "-fdata-sections");
  return group;
}

// The host's code has no flags of the instruction set, so that it can say when one is missing.
static void add_host(Context *cx, Recipe *recipe) {
  Group parts[] = {group_of(cx, recipe, "host", TOOL_CC, "runtime/host/", ".c"),
                   group_of(cx, recipe, "exe", TOOL_CC, "runtime/exe/", ".c"),
                   group_of(cx, recipe, "parallel", TOOL_CC, "runtime/parallel/", ".c")};
  parts[2].needs_mpi_header = true;
  if (recipe->products & PRODUCT_LIBRARY) PUSH(cx, &parts[0].sources, INTERFACE_FILE);
  if (recipe->is_emulated) ADD_WORDS(cx, &parts[1].flags, "-DAC_EMULATED");
  for (int i = 0; i < COUNT_OF(parts); i++) {
    parts[i].needs_cuda_headers = recipe->is_cuda;
    PUSH(cx, &recipe->groups, parts[i]);
  }
  Group formats = group_of(cx, recipe, "formats", TOOL_CC, "runtime/formats/", ".c");
  PUSH(cx, &recipe->groups, formats);

  // Tables gain nothing from the optimiser, which takes quadratic time over their many small lists.
  Group tables = {"tables", TOOL_CC};
  ADD_WORDS(cx, &tables.flags, "-std=c11", "-O0");
  PUSH(cx, &tables.sources, DESCRIPTION_FILE);
  PUSH(cx, &recipe->groups, tables);
}

static void add_sizes(Context *cx, Group *group, KernelSizes sizes) {
  for (const KernelSize *size = sizes.items; size < sizes.items + sizes.count; size++)
    PUSH(cx, &group->flags, pool_format(cx, "-D%s=%lld", size->name, (long long)size->value));
}

// An extension's flags go only to the narrow kernels, and to the check for what they need. So a
// float model runs wherever its base does, and all share the other kernels' objects.
static void add_cpu_kernels(Context *cx, Recipe *recipe, const CpuArch *arch, KernelSizes sizes) {
  Group kernels = group_of(cx, recipe, "kernels", TOOL_CC, "runtime/cpu/", ".c");
  words_add(cx, &kernels.flags, arch->flags);
  add_sizes(cx, &kernels, sizes);
  if (arch->extension && calls_narrow_kernels(recipe)) {
    const Words all = kernels.sources;
    Group narrow = {"narrow", TOOL_CC};
    words_append(cx, &narrow.flags, kernels.flags);
    words_add(cx, &narrow.flags, arch->extension->flags);
    kernels.sources = (Words){0};
    for (int i = 0; i < all.count; i++) {
      const char *path = all.items[i];
      const bool is_extended = starts_with(path, NARROW_KERNELS) || ends_with(path, "/processor.c");
      PUSH(cx, is_extended ? &narrow.sources : &kernels.sources, path);
    }
    PUSH(cx, &recipe->groups, narrow);
  }
  if (!recipe->is_cuda) PUSH(cx, &kernels.sources, recipe->program.name);
  PUSH(cx, &recipe->groups, kernels);
  recipe->machine = arch->machine;
}

static void add_emulator(Context *cx, Recipe *recipe) {
  const CpuArch *arch = cpu_arch_find(cx, NULL);
  add_cpu_kernels(cx, recipe, arch, (KernelSizes){0});
  Group emulator = group_of(cx, recipe, "emulator", TOOL_CC, "runtime/emulator/", ".c");
  words_add(cx, &emulator.flags, arch->flags);
  emulator.needs_cuda_headers = true;
  PUSH(cx, &recipe->groups, emulator);
}

static void add_cuda(Context *cx, Recipe *recipe, const Target *target) {
  const char *arch = target->arch;
  Group support = group_of(cx, recipe, "support", TOOL_CC, "runtime/cuda/", ".c");
  Tool tool = recipe->is_emulated ? TOOL_CXX : TOOL_NVCC;
  Group device = group_of(cx, recipe, "device", tool, "runtime/", ".cu");
  support.needs_cuda_headers = device.needs_cuda_headers = true;
  PUSH(cx, &device.sources, recipe->program.name);
  if (recipe->is_emulated) {
    ADD_WORDS(cx, &support.flags, "-DAC_EMULATED");
    ADD_WORDS(cx, &device.flags, "-x", "c++", "-std=c++17", "-fno-strict-aliasing",
              "-fsanitize=alignment", "-include", EMULATOR_HEADER);
  } else if (arch) {
    ADD_WORDS(cx, &device.flags, "-std=c++17", "-O3", pool_format(cx, "-arch=%s", arch));
  } else {
    ADD_WORDS(cx, &device.flags, "-std=c++17", "-O3", "-gencode=arch=compute_80,code=sm_80",
              "-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_90,code=sm_90");
  }
  add_sizes(cx, &device, target->sizes);
  PUSH(cx, &recipe->groups, support);
  PUSH(cx, &recipe->groups, device);
}

static void name_library(Context *cx, Recipe *recipe) {
  words_append(cx, &recipe->public_names, recipe->interface.functions);
  // Without a loader, this is how libraries share their claims on arenas.
  if (recipe->products & PRODUCT_FREESTANDING)
    ADD_WORDS(cx, &recipe->public_names, "arenac_claims_*");
  // The emulator stands in for the CUDA runtime, of which the caller needs memory and streams.
  if (recipe->is_emulated) ADD_WORDS(cx, &recipe->public_names, "cuda[A-Z]*");
}

// An executable's code is compiled so too, and shares its cached objects with a library.
static void make_embeddable(Context *cx, Group *group) {
  if (group->tool == TOOL_NVCC)
    ADD_WORDS(cx, &group->flags, "-Xcompiler=-fPIC,-fvisibility=hidden");
  else if (starts_with(group->name, "emulator"))
    ADD_WORDS(cx, &group->flags, "-fPIC", "-fno-semantic-interposition");
  else
    ADD_WORDS(cx, &group->flags, "-fPIC", "-fvisibility=hidden");
}

// Divides the groups, so that the files of each are part of the same products.
static void divide_groups(Context *cx, Recipe *recipe) {
  static const char *const suffixes[EVERYTHING + 1] = {[PRODUCT_EXECUTABLE] = "",
                                                       [PRODUCT_FREESTANDING] = "_bare",
                                                       [HOSTED] = "_hosted",
                                                       [LIBRARIES] = "_public",
                                                       [EVERYTHING] = "_common"};
  const Recipe whole = *recipe;
  recipe->groups.items = NULL;
  recipe->groups.count = recipe->groups.capacity = 0;
  for (const Group *from = whole.groups.items; from < whole.groups.items + whole.groups.count;
       from++)
    for (unsigned products = EVERYTHING; products; products--) {
      Group group = {NULL, from->tool, .needs_cuda_headers = from->needs_cuda_headers,
                     .needs_mpi_header = from->needs_mpi_header, .products = products};
      for (int i = 0; i < from->sources.count; i++)
        if (products_of(from->sources.items[i]) == products)
          PUSH(cx, &group.sources, from->sources.items[i]);
      if (!group.sources.count) continue;
      group.name = pool_format(cx, "%s%s", from->name, suffixes[products]);
      words_append(cx, &group.flags, from->flags);
      if (products & PRODUCT_LIBRARY) make_embeddable(cx, &group);
      PUSH(cx, &recipe->groups, group);
    }
}

static unsigned choose_products(const Plan *plan, const Options *options) {
  const EmitKind emit = options->emit;
  if (emit != EMIT_SOURCE) return emit == EMIT_LIBRARY ? PRODUCT_LIBRARY : PRODUCT_EXECUTABLE;
  const bool needs_system =
      plan->target->device == DEVICE_CUDA || options->pipeline.training.parallel;
  return PRODUCT_LIBRARY | PRODUCT_EXECUTABLE | (needs_system ? 0 : PRODUCT_FREESTANDING);
}

static void choose_libraries(Context *cx, Recipe *recipe) {
  Words *flags = &recipe->link_flags;
  recipe->linker = recipe->is_cuda ? TOOL_CXX : TOOL_CC;
  if (recipe->is_cuda && !recipe->is_emulated) ADD_WORDS(cx, flags, "-lcudart_static", "-lrt");
  // The older kind of rpath also serves the libraries that cuDNN loads by itself.
  if (recipe->is_cuda) ADD_WORDS(cx, flags, "-ldl", "-Wl,--disable-new-dtags");
  ADD_WORDS(cx, flags, "-pthread", "-lm");
}

Recipe recipe_create(const Plan *plan, const Options *options) {
  Context *cx = plan->graph->cx;
  Recipe recipe = {.program = codegen_program(plan),
                   .is_cuda = plan->target->device == DEVICE_CUDA,
                   .is_emulated = options->emulate,
                   .caches_program = options->pipeline.tuning && plan->target->device == DEVICE_CPU,
                   .is_parallel = options->pipeline.training.parallel,
                   .products = choose_products(plan, options)};
  for (const EmbeddedFile *file = embedded_files; file->path; file++)
    if (is_wanted(&recipe, file->path)) PUSH(cx, &recipe.files, file);
  if (recipe.is_cuda)
    add_cuda(cx, &recipe, plan->target);
  else
    add_cpu_kernels(cx, &recipe, plan->target->details, plan->target->sizes);
  if (recipe.is_emulated) add_emulator(cx, &recipe);
  add_host(cx, &recipe);
  if (recipe.products & PRODUCT_LIBRARY) {
    recipe.interface = interface_create(plan, options_library_name(cx, options));
    name_library(cx, &recipe);
  }
  divide_groups(cx, &recipe);
  choose_libraries(cx, &recipe);
  return recipe;
}

static void add_dependency(Context *cx, EmbeddedFiles *files, const char *path, size_t length) {
  const EmbeddedFile *file = embedded_files;
  while (file->path && (strncmp(file->path, path, length) != 0 || file->path[length])) file++;
  for (int i = 0; i < files->count; i++)
    if (files->items[i] == file) return;
  if (file->path) PUSH(cx, files, file);
}

// Any quoted path into the runtime counts, which errs on the safe side and needs no preprocessor.
EmbeddedFiles recipe_dependencies(Context *cx, const Recipe *recipe, const Group *group,
                                  const char *source) {
  EmbeddedFiles files = {0};
  if (recipe->caches_program && strcmp(source, recipe->program.name) == 0)
    PUSH(cx, &files,
         pool_copy(cx, &(EmbeddedFile){.path = source, .text = recipe->program.text}, 1,
                   sizeof(EmbeddedFile)));
  add_dependency(cx, &files, source, strlen(source));
  for (int i = 0; files.count && i < group->flags.count; i++)
    add_dependency(cx, &files, group->flags.items[i], strlen(group->flags.items[i]));
  for (int i = 0; i < files.count; i++)
    for (const char *at = files.items[i]->text; (at = strstr(at, "\"runtime/")); at++)
      add_dependency(cx, &files, at + 1, strcspn(at + 1, "\""));
  return files;
}
