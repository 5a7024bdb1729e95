// What the firmware needs of qemu's mps2-an386. Files are the host's, by semihosting.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { BOARD_READ = 1, BOARD_WRITE = 5 } BoardMode; // "rb" and "wb"

int board_open(const char *path, BoardMode mode);
bool board_read(int file, void *out, size_t bytes); // false unless there were so many
void board_write(int file, const void *data, size_t bytes);
_Noreturn void board_fail(const char *message);

uint32_t board_ticks(void);       // of 25 MHz
uint32_t board_stack_bytes(void); // the most that has been in use since the reset
