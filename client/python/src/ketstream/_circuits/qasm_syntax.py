"""Parses OpenQASM 3 into the syntax tree of `openqasm3`, the language's reference package."""

import re
from typing import Any, NoReturn

from ketstream._circuits import gates
from ketstream._errors import bad_circuit, needs_extra
from ketstream._versions import check_version

with needs_extra("qasm", "reading OpenQASM"):
    import antlr4  # type: ignore[import-untyped]
    import openqasm3
    from openqasm3 import ast as ast
    from openqasm3 import parser as reference

check_version("openqasm3")


class _Refuser(antlr4.error.ErrorListener.ErrorListener):  # type: ignore[misc]
    """Raises at the first syntax error. `openqasm3.parse` would say only "parse failed"."""

    def syntaxError(
        self, recognizer: Any, token: Any, line: int, _column: int, message: str, _error: Any
    ) -> NoReturn:
        if token is None:  # From the lexer, which has found a character that starts no token.
            raise bad_circuit(f"line {line}: {message.rpartition('at: ')[2]:.40} is not OpenQASM")
        found = "the end of the file" if token.type == token.EOF else f"{token.text!r:.40}"
        earlier = recognizer.getTokenStream().tokens[: token.tokenIndex]
        last = next((each for each in reversed(earlier) if each.channel == token.channel), None)
        if last is None:
            raise bad_circuit(f"line {line}: a program can't start with {found}")
        if last.text not in ";{}" and (last.line < line or token.type == token.EOF):
            raise bad_circuit(
                f"line {last.line}: {last.text!r:.40} is followed by {found}; is a ';' missing?"
            )
        raise bad_circuit(f"line {line}: {found} can't follow {last.text!r:.40}")


def parse(text: str) -> list[Any]:
    """The program's statements."""
    # The parser takes about a millisecond for each statement.
    gates.check_count(text.count(";"))
    lexer = reference.qasm3Lexer(antlr4.InputStream(text))
    parser = reference.qasm3Parser(antlr4.CommonTokenStream(lexer))
    for recognizer in (lexer, parser):
        recognizer.removeErrorListeners()
        recognizer.addErrorListener(_Refuser())
    tree = parser.program()
    if not tree.statementOrScope():
        raise bad_circuit("it has no OpenQASM statements")
    try:
        return list(reference.QASMNodeVisitor().visitProgram(tree).statements)
    except (reference.QASM3ParsingError, ValueError) as error:
        raise bad_circuit(re.sub(r"^L(\d+):C\d+", r"line \1", str(error))) from None


def quoted(node: Any) -> str:
    """The start of a statement or an expression, for a message."""
    text = openqasm3.dumps(node).strip().partition("\n")[0]
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
