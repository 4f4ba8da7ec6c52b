"""Compute a loss's gradient for a file's rows and the weights, from that for their results."""

import argparse
import functools

from ketstream._client import Client
from ketstream._command import jacobian
from ketstream._files.reader import read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    jacobian.add_arguments(parser)
    parser.add_argument(
        "--cotangents",
        required=True,
        metavar="FILE",
        help="the loss's gradient for each row's expectations or probabilities",
    )


def run(client: Client, arguments: argparse.Namespace) -> None:
    method = functools.partial(client.gradient, cotangents=read(arguments.cotangents))
    jacobian.differentiate(client, arguments, "a gradient", method)
