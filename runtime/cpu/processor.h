// Whether this processor can run the code that it was given.
#ifndef ARENAC_RUNTIME_CPU_PROCESSOR_H
#define ARENAC_RUNTIME_CPU_PROCESSOR_H

// The name of an instruction set that the kernels were compiled for and the processor lacks, such
// as "AVX-512", or NULL. Safe on any processor, if its caller was compiled for any processor.
const char *ac_missing_instructions(void);

#endif
