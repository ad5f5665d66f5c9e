"""The `cskeras` command."""

import argparse
import warnings
from collections.abc import Sequence

import cskeras
from cskeras.cli import benchmark, convert, demo, evaluate, presets, train
from cskeras.cli.common import USER_ERRORS, print_error
from cskeras.cli.compilation_cache import enable_compilation_cache

INTERRUPTED = 130


def run_process() -> int:
    """Run `main` with the settings that only the owner of the process may change."""
    enable_compilation_cache()
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = argparse.ArgumentParser(
        "cskeras",
        description=cskeras.__doc__,
        epilog="KERAS_BACKEND chooses tensorflow, jax or torch.",
    )
    parser.add_argument("--version", action="version", version=cskeras.__version__)
    commands = parser.add_subparsers(metavar="COMMAND")
    parser.set_defaults(run=lambda _: parser.print_help())
    for module in (demo, convert, evaluate, train, presets, benchmark):
        module.register(commands)
    arguments = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(message)
            return arguments.run(arguments) or 0
    except USER_ERRORS as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
