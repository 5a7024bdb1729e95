/* Arm's MPS2 board with the AN386 image. Its code memory stands for a microcontroller's flash.
   The weights, the arena and the model's inputs and outputs have sections of their own, so that
   the map tells them apart. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(board_reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text .text.* .ARM.exidx .ARM.exidx.*) } > FLASH
  .weights : { *(.rodata.weights) } > FLASH
  .rodata : { *(.rodata .rodata.*) } > FLASH

  .arena (NOLOAD) : { board_zeros = .; *(.bss.arena) } > RAM
  .io (NOLOAD) : { *(.bss.io) } > RAM
  .bss (NOLOAD) : { *(.bss .bss.* COMMON) board_zeros_end = .; } > RAM
  .data : ALIGN(4) { board_data = .; *(.data .data.*) board_data_end = .; } > RAM AT > FLASH
  board_data_image = LOADADDR(.data);

  /* The stack has all the rest. */
  board_stack_bottom = ALIGN(8);
  board_stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
