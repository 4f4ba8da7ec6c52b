"""What the command says on standard error."""

import sys


def say(text: str) -> None:
    """On one line, whatever a file's or a column's name holds."""
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), file=sys.stderr)


def counted(count: int, things: str) -> str:
    """Such as "1 row" or "2 rows". `things` is a plural that ends in s."""
    return f"{count} {things.removesuffix('s') if count == 1 else things}"
