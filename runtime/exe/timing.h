// Timing whole runs and single steps. Both expect one run to have been made already.
#pragma once

#include "runtime/exe/session.h"

double ac_now_ms(void); // on a monotonic clock
bool ac_bench(AcSession *session);
bool ac_profile(AcSession *session);
