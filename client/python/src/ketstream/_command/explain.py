"""Show what a circuit is compiled to: its passes, its memory, and whether it is a chain."""

import argparse
import re

from ketstream._circuits.files import read_circuit
from ketstream._client import Client
from ketstream._command import shared
from ketstream._errors import Error
from ketstream._files.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("circuit", metavar="FILE", help="a circuit, as .json, .qpy or .qasm")
    add(
        "--weight-names", type=shared.names_in, metavar="A,B", help="the weights of a .qpy or .qasm"
    )
    add("--dtype", choices=["complex128", "complex64"], default="complex128")
    add("--disassemble", action="store_true", help="list the compiled program too")


def run(client: Client, arguments: argparse.Namespace) -> None:
    circuit, _ = read_circuit(arguments.circuit, arguments.weight_names, 0)
    options = {name: getattr(arguments, name) for name in ("dtype", "disassemble", "timeout")}
    try:
        print(client.explain(circuit, **options), end="")
    except Error as error:
        name = Source(arguments.circuit).name
        error.args = (re.sub(r"^batch \d+: ", lambda _: f"{name}: ", str(error)),)
        raise
