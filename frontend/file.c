// Maps files into memory, and recognises the ones that people pass by mistake for an ONNX model.
#include "frontend/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void unmap(void *resource) {
  Bytes *bytes = resource;
  if (bytes->size) munmap((void *)bytes->data, bytes->size);
}

// The reason for a failure, or NULL.
static const char *map_descriptor(int descriptor, Bytes *out_bytes) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return strerror(errno);
  if (S_ISDIR(status.st_mode)) return "it is a folder";
  if (!S_ISREG(status.st_mode)) return "it is not a regular file";
  if (status.st_size == 0) return NULL;
  void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) return strerror(errno);
  *out_bytes = (Bytes){data, (size_t)status.st_size};
  return NULL;
}

Bytes file_map(Context *cx, const char *path, const char *role) {
  Bytes *bytes = NEW(cx, Bytes);
  bytes->data = (const uint8_t *)"";
  context_defer(cx, unmap, bytes);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail(cx, "cannot read %s: %s", role, strerror(errno));
  const char *problem = map_descriptor(descriptor, bytes);
  close(descriptor);
  if (problem) fail(cx, "cannot read %s: %s", role, problem);
  return *bytes;
}

typedef struct {
  size_t offset, length;
  const char *magic, *what, *cure;
} Signature;

#define MAGIC(offset, bytes) offset, sizeof(bytes) - 1, bytes
#define EXPORT_FROM_PYTORCH "load it in PyTorch and export it with torch.onnx.export"
#define CONVERT_FROM_TENSORFLOW "convert it with tf2onnx"

static const Signature signatures[] = {
    {MAGIC(0, "version https://git-lfs"), "a Git LFS pointer",
     "fetch the file with `git lfs pull`"},
    {MAGIC(0, "PK\3\4"), "a zip archive, as PyTorch checkpoints are",
     "unpack it, or " EXPORT_FROM_PYTORCH},
    {MAGIC(0, "\x80\2"), "a Python pickle, as older PyTorch checkpoints are", EXPORT_FROM_PYTORCH},
    {MAGIC(0, "\x80\3"), "a Python pickle", "export the model in it to ONNX"},
    {MAGIC(0, "\x80\4"), "a Python pickle", "export the model in it to ONNX"},
    {MAGIC(0, "\x80\5"), "a Python pickle", "export the model in it to ONNX"},
    {MAGIC(4, "\0\0\0\0{\""), "a safetensors file, which holds only weights", EXPORT_FROM_PYTORCH},
    {MAGIC(0, "\x89HDF"), "an HDF5 file, as Keras models are", CONVERT_FROM_TENSORFLOW},
    {MAGIC(4, "TFL3"), "a TensorFlow Lite model", CONVERT_FROM_TENSORFLOW},
    {MAGIC(4, "ORTM"), "in ONNX Runtime's own format", "use the .onnx file that it was made from"},
    {MAGIC(0, "GGUF"), "a GGUF file", "export the original model to ONNX"},
    {MAGIC(0, "\x93NUMPY"), "a NumPy array", "pass the .onnx file"},
    {MAGIC(0, "\x1f\x8b"), "compressed with gzip", "unpack it first"},
    {MAGIC(257, "ustar\0"), "a tar archive", "unpack it first"},
    {MAGIC(257, "ustar  \0"), "a tar archive", "unpack it first"},
};

static bool has_signature(Bytes file, const Signature *signature) {
  return file.size >= signature->offset + signature->length &&
         memcmp(file.data + signature->offset, signature->magic, signature->length) == 0;
}

// The first character that a text editor would show.
static int first_visible(Bytes file) {
  size_t at = file.size >= 3 && memcmp(file.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  while (at < file.size && isspace(file.data[at])) at++;
  return at < file.size ? file.data[at] : 0;
}

void refuse_foreign_format(Context *cx, Bytes file) {
  if (file.size == 0) fail(cx, "the file is empty; download or export the model again");
  for (const Signature *s = signatures; s < signatures + COUNT_OF(signatures); s++)
    if (has_signature(file, s)) fail(cx, "not an ONNX model: it is %s; %s", s->what, s->cure);
  if (first_visible(file) == '<')
    fail(cx, "not an ONNX model: it is a web page (HTML); download the raw file that it links to");
  if (first_visible(file) == '{')
    fail(cx, "not an ONNX model: it is JSON text; pass the binary .onnx file");
}
