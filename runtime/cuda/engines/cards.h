// One card of each architecture that arenac builds for, as cuDNN is told of it when it has to plan
// with no card present: in the compiler, and under the emulator. The figures were typed in from
// NVIDIA's data sheets, not read from cards.
#ifndef ARENAC_RUNTIME_CUDA_ENGINES_CARDS_H
#define ARENAC_RUNTIME_CUDA_ENGINES_CARDS_H

#include <stdio.h>

typedef struct {
  const char *name;
  int arch; // 90 for sm_90
  int multiprocessors, threads_each, blocks_each;
  int shared_kib; // the most that one block may ask for
  int cache_mib, memory_gib;
  int core_mhz, memory_mhz;
} AcCard;

static const AcCard ac_cards[] = {
    {"A100", 80, 108, 2048, 32, 163, 40, 80, 1410, 1593},
    {"A10", 86, 72, 1536, 16, 99, 6, 24, 1695, 6251},
    {"L40S", 89, 142, 1536, 24, 99, 96, 48, 2520, 9001},
    {"H100", 90, 132, 2048, 32, 227, 50, 80, 1980, 2619},
    {"B200", 100, 148, 2048, 32, 227, 126, 180, 1965, 3996},
    {"RTX 5090", 120, 170, 1536, 24, 99, 96, 32, 2407, 14001},
};
enum { AC_CARD_COUNT = sizeof ac_cards / sizeof *ac_cards };

// The card of that architecture, or else of the nearest before it, or else the oldest.
static inline AcCard ac_card_like(int arch) {
  int at = AC_CARD_COUNT - 1;
  while (at > 0 && ac_cards[at].arch > arch) at--;
  AcCard card = ac_cards[at];
  card.arch = arch;
  return card;
}

typedef struct {
  char text[768];
} AcCardProfile;

// In the form of CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION.
static inline AcCardProfile ac_card_profile(const AcCard *card) {
  AcCardProfile profile;
  snprintf(profile.text, sizeof profile.text,
           "{\"deviceName\":\"NVIDIA %s\",\"deviceVer\":%d,\"multiProcessorCount\":%d,"
           "\"maxThreadsPerSM\":%d,\"maxCtasPerSM\":%d,\"maxSharedMemoryPerBlockOptin\":%d,"
           "\"l2CacheSize\":%d,\"totalGlobalMem\":%lld,\"smClockRateKHz\":%d,"
           "\"memClockRateKHz\":%d,\"maxGridSize\":[2147483647,65535,65535],"
           "\"maxBlockSize\":[1024,1024,64],\"regsPerBlock\":65536,\"warpSize\":32,"
           "\"maxSharedMemoryPerBlock\":49152,\"reservedSharedMemoryPerBlock\":1024,"
           "\"maxRegistersPerSM\":65536,\"maxThreadsPerBlock\":1024,\"pciDeviceId\":0,"
           "\"isTccDriver\":0,\"supportCoopLaunch\":1,\"cudaDeviceId\":0,\"driverVer\":13000}",
           card->name, card->arch * 10, card->multiprocessors, card->threads_each,
           card->blocks_each, card->shared_kib << 10, card->cache_mib << 20,
           (long long)card->memory_gib << 30, card->core_mhz * 1000, card->memory_mhz * 1000);
  return profile;
}

#endif
