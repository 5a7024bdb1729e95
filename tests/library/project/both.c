// Opens two models, and prints what the second makes of ones, or else why one did not open.
#include "Total.h"
#include "digits.h"

#include <stdio.h>

int main(void) {
  digits_context digits;
  Total_context total;
  if (digits_open(&digits, &(arenac_options){.weights_path = DIGITS_FILE}))
    return puts(digits_error(&digits)), 3;
  if (Total_open(&total, &(arenac_options){.weights_path = TOTAL_FILE}))
    return puts(Total_error(&total)), 3;
  const float ones[TOTAL_INPUT_0_ELEMENTS] = {1, 1, 1, 1};
  float sum;
  if (Total_run(&total, (const void *[]){ones}, (void *[]){&sum})) return 1;
  printf("%g\n", sum);
  Total_close(&total);
  digits_close(&digits);
  return 0;
}
