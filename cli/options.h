#pragma once

#include "cli/command_line.h"
