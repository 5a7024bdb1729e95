// A tool of the build: `embed OUT.c TABLE ROOT FILE...` writes a table of base/embedded.h, with
// each file as a string under its path from ROOT.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long write_text(FILE *out, FILE *in) {
  long size = 0;
  fputc('"', out);
  for (int byte; (byte = fgetc(in)) != EOF; size++) {
    if (byte == '\n')
      fputs("\\n\"\n\"", out);
    else if (byte < ' ' || byte > '~' || strchr("\"\\?", byte))
      fprintf(out, "\\%03o", byte);
    else
      fputc(byte, out);
  }
  fputc('"', out);
  return size;
}

static bool write_row(FILE *out, const char *root, const char *path) {
  char *resolved = realpath(path, NULL);
  size_t length = strlen(root);
  FILE *in = resolved && !strncmp(resolved, root, length) ? fopen(resolved, "rb") : NULL;
  bool done = false;
  if (in) {
    fprintf(out, "{\"%s\",\n", resolved + length + 1);
    long size = write_text(out, in);
    fprintf(out, ", %ld},\n", size);
    done = !ferror(in);
    fclose(in);
  }
  if (!done) fprintf(stderr, "embed: cannot read %s under %s\n", path, root);
  free(resolved);
  return done;
}

int main(int argc, char **argv) {
  char *root = argc > 3 ? realpath(argv[3], NULL) : NULL;
  FILE *out = root ? fopen(argv[1], "w") : NULL;
  bool done = out;
  if (out) {
    fprintf(out, "#include \"base/embedded.h\"\nconst EmbeddedFile %s[] = {\n", argv[2]);
    for (int i = 4; done && i < argc; i++) done = write_row(out, root, argv[i]);
    fputs("{0}};\n", out);
    done = !ferror(out) && done;
    done = !fclose(out) && done;
  }
  free(root);
  return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
