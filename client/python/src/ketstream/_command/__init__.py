"""The ketstream command."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from ketstream import __version__
from ketstream._client import Client
from ketstream._command import (
    doctor,
    encode,
    expect,
    explain,
    gradient,
    gram,
    info,
    jacobian,
    probabilities,
    sample,
    serve,
    variance,
)
from ketstream._command.report import say
from ketstream._errors import Error
from ketstream._settings import DEFAULT_ADDRESS, default_address

_COMMANDS = (
    encode,
    expect,
    variance,
    probabilities,
    sample,
    gradient,
    jacobian,
    gram,
    explain,
    info,
    doctor,
)
_FILES = {
    "ca_file": "use TLS, and trust these authorities",
    "cert_file": "this client's certificate",
    "key_file": "its key",
    "token_file": "holds a bearer token",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ketstream",
        description="Computes quantum states, measurements, gradients and kernels from files.",
    )
    parser.add_argument("--version", action="store_true", help="print the package's version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    commands.add_parser("serve", help=serve.__doc__)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        server = command.add_argument_group("server")
        server.add_argument(
            "--server",
            default=default_address(),
            metavar="ADDRESS",
            help="host:port, unix:path, or local to need no server; "
            f"by default $KETSTREAM_SERVER, or {DEFAULT_ADDRESS}",
        )
        server.add_argument(
            "--timeout",
            type=float,
            metavar="SECONDS",
            help="for each wait on the server, which for gram is the whole matrix",
        )
        server.add_argument("--tls", action="store_true", help="trust the system's authorities")
        for option, meaning in _FILES.items():
            server.add_argument(
                f"--{option.replace('_', '-')}",
                default=os.environ.get(f"KETSTREAM_CLIENT_{option.upper()}") or None,
                metavar="FILE",
                help=f"{meaning}; by default $KETSTREAM_CLIENT_{option.upper()}",
            )
        module.add_arguments(command)
    return parser


def _run(words: Sequence[str]) -> None:
    if list(words[:1]) == ["serve"]:
        serve.run(words[1:])
    parser = _parser()
    arguments = parser.parse_args(words)
    if arguments.version:
        print(__version__)
        return
    if "run" not in arguments:
        parser.error("name a command")
    # An exception, unlike the signal's own action, lets a draft of the output be removed. A signal
    # that is ignored, as under nohup, stays so.
    for each in signal.Signals:
        if each.name in ("SIGHUP", "SIGQUIT", "SIGTERM") and not signal.getsignal(each):
            signal.signal(each, lambda number, _: sys.exit(128 + number))
    warnings.showwarning = lambda message, *_, **__: say(f"ketstream: warning: {message}")
    files = {option: getattr(arguments, option) for option in _FILES}
    with Client(arguments.server, tls=arguments.tls, **files) as client:
        arguments.run(client, arguments)


def main(words: Sequence[str] | None = None) -> int:
    try:
        _run(sys.argv[1:] if words is None else words)
    except (Error, OSError) as error:
        note = " (rows count from 0)" if getattr(error, "row", None) is not None else ""
        say(f"ketstream: {error}{note}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
