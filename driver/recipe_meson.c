// Writes a recipe as the meson.build of a source folder. It names no path of this machine: the
// folder finds the CUDA toolkit wherever it is built.
#include "driver/package.h"
#include "driver/recipe.h"
#include "runtime/formats/weights_format.h"

// No word of a recipe holds a quote or a backslash.
static void print_list(Text *out, const char *name, const char *suffix, Words words) {
  enum { WIDTH = 96 };
  text_print(out, "%s_%s = [", name, suffix);
  size_t column = WIDTH;
  for (int i = 0; i < words.count; i++) {
    size_t length = strlen(words.items[i]) + sizeof " '',";
    bool wraps = column + length > WIDTH;
    text_print(out, "%s'%s',", wraps ? "\n  " : " ", words.items[i]);
    column = (wraps ? 0 : column) + length;
  }
  text_print(out, "\n]\n");
}

static void print_toolkit(Text *out) {
  text_print(out,
             "# The toolkit is that of the nvcc in PATH. CPATH and LIBRARY_PATH can add a cuDNN "
             "from elsewhere.\n"
             "fs = import('fs')\n"
             "nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc')\n"
             "cuda_home = fs.parent(fs.parent(nvcc.full_path()))\n"
             "cuda_libraries = cuda_home / 'lib64'\n\n");
}

// Meson would choose the compiler by a file's suffix, so .cu files get commands of their own.
static void print_commands(Text *out, const Group *group) {
  const char *compiler = group->tool == TOOL_NVCC
                             ? "nvcc"
                             : "meson.get_compiler('cpp').cmd_array(), get_option('cpp_args')";
  text_print(out,
             "foreach source : %s_sources\n"
             "  objects += custom_target(input: source, output: source.underscorify() + '.o',\n"
             "    depfile: source.underscorify() + '.d',\n"
             "    command: [%s, %s_flags,\n"
             "              '-I', meson.current_source_dir(), '-MD', '-MF', '@DEPFILE@',\n"
             "              '-c', '@INPUT@', '-o', '@OUTPUT@'])\n"
             "endforeach\n\n",
             group->name, compiler, group->name);
}

static void print_group(Text *out, const Group *group) {
  const char *name = group->name;
  print_list(out, name, "sources", group->sources);
  Words flags = {0}; // in C, meson wants to choose position independence itself
  for (int i = 0; i < group->flags.count; i++)
    if (group->tool != TOOL_CC || strcmp(group->flags.items[i], "-fPIC") != 0)
      PUSH(out->cx, &flags, group->flags.items[i]);
  print_list(out, name, "flags", flags);
  if (group->needs_cuda_headers && group->tool != TOOL_NVCC)
    text_print(out, "%s_flags += ['-isystem' + cuda_home / 'include']\n", name);
  if (group->tool != TOOL_CC) {
    print_commands(out, group);
    return;
  }
  bool bare = group->products & PRODUCT_FREESTANDING,
       hosted = group->products != PRODUCT_FREESTANDING;
  bool conditional = bare != hosted;
  if (conditional) text_print(out, "if %sfreestanding\n  ", bare ? "" : "not ");
  const char *indent = conditional ? "  " : "";
  text_print(
      out,
      "part = static_library('part-%s', %s_sources,\n    c_args: [%s_flags, system_flags], pic: not freestanding%s)\n",
      name, name, name, group->needs_mpi_header ? ", dependencies: mpi" : "");
  if (group->products & PRODUCT_EXECUTABLE) text_print(out, "%sexecutable_parts += part\n", indent);
  if (group->products != PRODUCT_EXECUTABLE) text_print(out, "%slibrary_parts += part\n", indent);
  text_print(out, "%s\n", conditional ? "endif\n" : "");
}

static void print_opening(Text *out, const Recipe *recipe) {
  text_print(out, MESON_BUILD_MARK " Build it with: meson setup build && ninja -C build\n");
  text_print(out, "project('" PROGRAM_NAME "', 'c'%s, meson_version: '>= 0.64',\n",
             recipe->is_cuda ? ", 'cpp'" : "");
  text_print(out, "        default_options: ['buildtype=plain', 'warning_level=0'])\n\n");
  if (recipe->is_cuda) print_toolkit(out);
  if (recipe->is_parallel) text_print(out, "mpi = dependency('mpi', language: 'c')\n\n");
  text_print(out,
             "# A cross file with system = 'none' builds only the static library, freestanding.\n"
             "freestanding = host_machine.system() == 'none'\n"
             "system_flags = freestanding ? ['-DAC_FREESTANDING'%s] : []\n"
             "objects = []\nexecutable_parts = []\nlibrary_parts = []\n\n",
             recipe->machine ? ""
                             : ", '-Os'"); // without vectors, unrolled loops only fill the flash
}

static void print_static_library(Context *cx, Text *out, const Recipe *recipe) {
  const char *name = recipe->interface.name;
  Words merge = {0}, hide = {0};
  ADD_WORDS(cx, &merge, MERGE_FLAGS);
  for (int i = 0; i < recipe->public_names.count; i++)
    PUSH(cx, &hide, pool_format(cx, "--keep-global-symbol=%s", recipe->public_names.items[i]));
  text_print(out,
             "# The library is one object in which only the header's names are global, so that\n"
             "# several models link into one program.\n");
  print_list(out, "merge", "flags", merge);
  text_print(
      out,
      "# Static functions of one name stay apart, so that firmware keeps only those it calls.\n"
      "merge_flags += freestanding ? ['-Wl,--unique'] : []\n");
  print_list(out, "hide", "flags", hide);
  text_print(
      out,
      "merged = custom_target(input: objects + library_parts, output: 'all-parts.o',\n"
      "  command: [meson.get_compiler('c').cmd_array(), merge_flags, '-o', '@OUTPUT@',\n"
      "            '-Wl,--whole-archive', '@INPUT@'])\n"
      "hidden = custom_target(input: merged, output: '%s.o',\n"
      "  command: [find_program('objcopy'), '--wildcard', hide_flags, '@INPUT@', '@OUTPUT@'])\n"
      "archive = static_library('%s', hidden)\n"
      "# The executable looks for its weights beside itself.\n"
      "import('fs').copyfile('" PROGRAM_NAME AC_WEIGHTS_SUFFIX "')\n\n",
      name, name);
}

static void print_links(Text *out, const Recipe *recipe) {
  const char *name = recipe->interface.name;
  const char *mpi = recipe->is_parallel ? ", dependencies: mpi" : "";
  const char *more = pool_format(
      out->cx, "%s%s", mpi,
      recipe->is_cuda ? ",\n    link_language: 'cpp', build_rpath: cuda_libraries" : "");
  print_list(out, "link", "flags", recipe->link_flags);
  if (recipe->is_cuda) text_print(out, "link_flags += ['-L' + cuda_libraries]\n");
  // pip's cuDNN has no link without the version.
  if (recipe->program.uses_cudnn && !recipe->is_emulated)
    text_print(out, "link_flags += ['-l:libcudnn.so.9']\n");
  if (recipe->program.uses_cublas && !recipe->is_emulated)
    text_print(out, "link_flags += ['-lcublasLt']\n");
  if (recipe->is_parallel && recipe->is_cuda && !recipe->is_emulated)
    text_print(out, "link_flags += ['-l:libnccl.so.2']\n");
  text_print(out, "package_links = link_flags\nlink_flags += ['" GC_SECTIONS "']\n");
  text_print(
      out,
      "\n# For a project that takes this folder as a subproject.\n"
      "%s_dep = declare_dependency(link_with: archive, include_directories: 'include',\n"
      "  link_args: freestanding ? ['-lm'] : link_flags%s)\n\n"
      "if not freestanding\n"
      "  shared_library('%s', hidden, link_args: [link_flags, '-Wl,--exclude-libs,ALL']%s)\n",
      name, mpi, name, more);
  text_print(out,
             "  executable('" PROGRAM_NAME
             "', objects, link_whole: executable_parts, link_args: link_flags%s)\n",
             more);
  text_print(out, "endif\n");
}

static void print_package(Text *out, const Recipe *recipe) {
  text_print(out, "\n# With these, pkg-config and CMake find the libraries in the build folder.\n");
  if (recipe->is_cuda)
    text_print(out, "package_links += ['-Wl,-rpath,' + cuda_libraries, '" CXX_LIBRARY "']\n");
  if (recipe->is_parallel) text_print(out, "package_links += ['-lmpi']\n");
  const PackageFiles templates = package_templates(out->cx, recipe->interface.name, "");
  Words names = {0};
  for (int i = 0; i < templates.count; i++) PUSH(out->cx, &names, templates.items[i].name);
  print_list(out, "package", "templates", names);
  text_print(out, "include = meson.current_source_dir() / 'include'\n"
                  "foreach template : freestanding ? [] : package_templates\n"
                  "  configure_file(input: '" PACKAGE_FOLDER "' / template, output: '@BASENAME@',\n"
                  "    configuration: {\n"
                  "      'CMAKE_INCLUDE': include, 'CMAKE_LINKS': ';'.join(package_links),\n"
                  "      'PKG_CONFIG_INCLUDE': include.replace(' ', '\\\\ '),\n"
                  "      'PKG_CONFIG_LINKS': ' '.join(package_links)})\n"
                  "endforeach\n");
}

const char *recipe_as_meson(Context *cx, const Recipe *recipe) {
  Text out = text_new(cx);
  print_opening(&out, recipe);
  for (int i = 0; i < recipe->groups.count; i++) print_group(&out, &recipe->groups.items[i]);
  print_static_library(cx, &out, recipe);
  print_links(&out, recipe);
  print_package(&out, recipe);
  return text_string(&out);
}
