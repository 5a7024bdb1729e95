#include "driver/interface.h"
