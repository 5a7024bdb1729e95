// The reports of time. The first two expect one run to have been made already.
#pragma once

#include "runtime/exe/session.h"

bool ac_bench(AcSession *session);
bool ac_profile(AcSession *session);
void ac_bench_report(AcSession *session, double *times, int64_t runs); // sorts them
void ac_timed_engines_report(AcSession *session);
