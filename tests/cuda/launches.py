"""What the emulator says of a program's launches."""

import json

EMULATED = ("--target", "cuda", "--emulate")


def profile(program, *options, **keywords):
    """A row for each step."""
    return json.loads(program.run("--profile", "--json", *options, **keywords).stdout)["profile"]
