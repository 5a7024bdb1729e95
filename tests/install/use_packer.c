// A program of someone else's that uses the installed packer.
#include <stddef.h>

#if __has_include(<arenac/pack.h>)
#include <arenac/pack.h>
#else
#include "solvers/offsets/pack.h" // as the linter reads it, before anything is installed
#endif

int main(void) {
  PackBuffer buffers[] = {{0, 3, 4096}, {2, 5, 1024}, {4, 9, 2048}};
  const PackResult result = pack_solve(buffers, 3, NULL);
  return result.status == PACK_FITS && result.height == 5120 ? 0 : 1;
}
