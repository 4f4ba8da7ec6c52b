"""Writes the reference to the flags, the command and the protocol, as Markdown, from the source."""

import html
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from google.protobuf import descriptor_pb2

from scripts.stage import ROOT, run

_File = descriptor_pb2.FileDescriptorProto
_Message = descriptor_pb2.DescriptorProto
_Field = descriptor_pb2.FieldDescriptorProto
# A declaration is known by the numbers of the descriptors' fields and entries that lead to it.
_Path = tuple[int, ...]


def _text(words: str) -> str:
    """Plain text, on one line, for a paragraph or a table's cell."""
    return re.sub(r"([|*\[\]_])", r"\\\1", html.escape(" ".join(words.split()), quote=False))


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows] if rows else []
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def flags() -> str:
    # Abseil's --help exits with 1.
    said = subprocess.run(["ketstream-server", "--help"], capture_output=True, text=True).stdout
    found = re.findall(r"(?ms)^    --(\w+)\s+\((.*?)\);\s+default:\s+(.*?);", said)
    if len(found) != len(re.findall(r"(?m)^    --", said)) or not found:
        raise RuntimeError(f"can't read the server's help:\n{said}")
    rows = [(f"`--{name}`", f"`{default}`", _text(meaning)) for name, meaning, default in found]
    return _table(["flag", "default", "meaning"], rows)


def command() -> str:
    def help_of(*words: str) -> str:
        return run(sys.executable, "-m", "ketstream", *words, "--help")

    names = [each for each in re.findall(r"(?m)^    (\w+)", help_of()) if each != "serve"]
    return "\n".join(f"## ketstream {name}\n\n```text\n{help_of(name)}```\n" for name in names)


class _Protocol:
    def __init__(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            options = [f"-I{ROOT}/proto", "--include_source_info", f"-o{folder}/set"]
            run("protoc", *options, "ketstream/v1/encoder.proto")
            serialized = Path(folder, "set").read_bytes()
        (self._file,) = descriptor_pb2.FileDescriptorSet.FromString(serialized).file
        self._comments = {
            tuple(each.path): _text(each.leading_comments + each.trailing_comments)
            for each in self._file.source_code_info.location
        }

    def sections(self) -> Iterator[str]:
        for number, service in enumerate(self._file.service):
            at = _File.SERVICE_FIELD_NUMBER, number
            rows = [
                (
                    f"`{each.name}`",
                    "stream " * each.client_streaming + self._link(each.input_type),
                    "stream " * each.server_streaming + self._link(each.output_type),
                    self._comments[*at, service.METHOD_FIELD_NUMBER, i],
                )
                for i, each in enumerate(service.method)
            ]
            yield self._section(service.name, at, ["method", "takes", "gives", "does"], rows)
        for number, message in enumerate(self._file.message_type):
            yield from self._of_message("", message, (_File.MESSAGE_TYPE_FIELD_NUMBER, number))
        for number, enum in enumerate(self._file.enum_type):
            yield self._of_enum("", enum, (_File.ENUM_TYPE_FIELD_NUMBER, number))

    def _of_message(self, scope: str, message: _Message, at: _Path) -> Iterator[str]:
        rows = [
            (
                f"`{each.name}`",
                str(each.number),
                self._type_of(each, message),
                self._comments[*at, message.FIELD_FIELD_NUMBER, i],
            )
            for i, each in enumerate(message.field)
        ]
        name = scope + message.name
        yield self._section(name, at, ["field", "number", "type", "meaning"], rows)
        for i, nested in enumerate(message.nested_type):
            inner = *at, message.NESTED_TYPE_FIELD_NUMBER, i
            yield from self._of_message(f"{name}.", nested, inner)
        for i, enum in enumerate(message.enum_type):
            yield self._of_enum(f"{name}.", enum, (*at, message.ENUM_TYPE_FIELD_NUMBER, i))

    def _of_enum(self, scope: str, enum: descriptor_pb2.EnumDescriptorProto, at: _Path) -> str:
        rows = [
            (f"`{each.name}`", str(each.number), self._comments[*at, enum.VALUE_FIELD_NUMBER, i])
            for i, each in enumerate(enum.value)
        ]
        return self._section(scope + enum.name, at, ["value", "number", "meaning"], rows)

    def _section(
        self, name: str, at: _Path, heads: Sequence[str], rows: Sequence[Sequence[str]]
    ) -> str:
        return f"## {name}\n\n{self._comments[at]}\n\n{_table(heads, rows)}"

    def _type_of(self, field: _Field, message: _Message) -> str:
        scalar = _Field.Type.Name(field.type).removeprefix("TYPE_").lower()
        own = self._link(field.type_name) if field.type_name else scalar
        if field.label == _Field.LABEL_REPEATED:
            return f"repeated {own}"
        if field.proto3_optional:
            return f"optional {own}"
        if field.HasField("oneof_index"):
            return f"{own}, one of `{message.oneof_decl[field.oneof_index].name}`"
        return own

    def _link(self, full_name: str) -> str:
        name = full_name.removeprefix(f".{self._file.package}.")
        return f"[{name}](#{name.replace('.', '').lower()})"


def protocol() -> str:
    return "\n".join(_Protocol().sections())


GENERATORS: dict[str, Callable[[], str]] = {
    each.__name__: each for each in (flags, command, protocol)
}
