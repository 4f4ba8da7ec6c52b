"""Compute the variances of observables in the states of a file's rows."""

import argparse

from ketstream._client import Client
from ketstream._command import expect, shared
from ketstream._operations import operation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy or .csv", reals=True)
    shared.add_observables(parser)


def run(client: Client, arguments: argparse.Namespace) -> None:
    expect.measure(
        client,
        arguments,
        "variances",
        lambda template, observables: template.measuring(observables, operation.variances),
    )
