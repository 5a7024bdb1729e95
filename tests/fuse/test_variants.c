#include "tests/fuse/model.h"
