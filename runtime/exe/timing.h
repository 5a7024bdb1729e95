// Timing whole runs and single steps. Both expect one run to have been made already.
#pragma once

#include "runtime/exe/session.h"

bool ac_bench(AcSession *session);
bool ac_profile(AcSession *session);
