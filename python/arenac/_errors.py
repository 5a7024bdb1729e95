"""What arenac raises. The text of each is the compiler's or the library's own message."""

import re


class Error(Exception):
    """The base of all the others."""


class CompileError(Error):
    """The model was refused, or could not be built."""


class OptionError(CompileError, ValueError):
    """An option has a bad value, or does not go with another."""


class LimitError(CompileError):
    """No plan meets the limit. `arenac.compile(model, **error.limits)` is the nearest that does."""

    @property
    def limits(self) -> dict[str, int]:
        """The smallest that work, in bytes, for those of the two options that have to rise."""
        last_line = str(self).rpartition("\n")[2]
        found = re.findall(r"--(budget|max-arena) (\d+)", last_line)
        return {flag.replace("-", "_"): int(size) for flag, size in found}

    @property
    def budget(self) -> int | None:
        return self.limits.get("budget")

    @property
    def max_arena(self) -> int | None:
        return self.limits.get("max_arena")


class RunError(Error):
    """A compiled model could not be opened, or could not do what was asked."""


class InputError(RunError, ValueError):
    """A tensor has a name, type, shape or value that the model does not take."""


class DamagedBuildError(RunError):
    """One of a library's files is missing or not as it was written."""
