// Stands in for a board around examples/cortex-m4/firmware.c, under qemu-arm. It supplies none of
// the system calls that newlib's heap and files need, so a library that used them would not link.
#include "digits.h"

arenac_status recogniser_start(void);
arenac_status recogniser_read(const float *images, int64_t *out_digits);

enum { EXIT = 1, READ = 3, WRITE = 4 };

static void linux_call(int number, int first, void *second, int third) {
  register int r0 __asm__("r0") = first, r2 __asm__("r2") = third, r7 __asm__("r7") = number;
  register void *r1 __asm__("r1") = second;
  __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r7) : "memory");
}

void _start(void) {
  static float images[DIGITS_INPUT_0_ELEMENTS];
  static int64_t digits[DIGITS_OUTPUT_0_ELEMENTS];
  char text[DIGITS_OUTPUT_0_ELEMENTS];
  linux_call(READ, 0, images, sizeof images);
  arenac_status status = recogniser_start();
  if (status == ARENAC_OK) status = recogniser_read(images, digits);
  for (unsigned i = 0; i < sizeof text; i++) text[i] = (char)('0' + digits[i]);
  linux_call(WRITE, 1, text, sizeof text);
  linux_call(EXIT, status, 0, 0);
}
