"""Parse the commands that define macros, and keep the macros that they define."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mlemap.notes.extraction.tex_tokens import TexToken, TokenKind, TokenStream, join_text
from mlemap.notes.source_map import MappedText

type Tokens = tuple[TexToken, ...]


class Parameter(NamedTuple):
    """One with a `default` is optional. One with a `delimiter` extends to those characters and commands."""

    default: Tokens | None = None
    delimiter: tuple[str, ...] = ()


@dataclass(frozen=True)
class Macro:
    """An integer in `body` is the index of a parameter. `prefix` is what a call has before its first argument."""

    body: tuple[TexToken | int, ...]
    parameters: tuple[Parameter, ...] = ()
    prefix: tuple[str, ...] = ()

    @cached_property
    def uses_internals(self) -> bool:
        """Whether the body has a command with "@" in its name. Expanding such a macro would take all of LaTeX."""
        commands = (item for item in self.body if not isinstance(item, int) and item.kind is TokenKind.COMMAND)
        return any("@" in command.text and command.text != r"\@" for command in commands)


class MacroTable:
    """The macros of a document. The environment `name` is the pair ``\\begin{name}`` and ``\\end{name}``."""

    def __init__(self) -> None:
        self._macros: dict[str, Macro] = {}
        self._shadowed_by_group: list[dict[str, Macro]] = []

    def get(self, name: str) -> Macro | None:
        return self._macros.get(name)

    def define_macro(self, name: str, macro: Macro, is_global: bool = False) -> None:
        if name == r"\csname":  # The real name is computed.
            return
        if name in self._macros and self._shadowed_by_group and not is_global:
            self._shadowed_by_group[-1].setdefault(name, self._macros[name])
        self._macros[name] = macro

    def begin_group(self) -> None:
        self._shadowed_by_group.append({})

    def end_group(self) -> None:
        """Undo the group's redefinitions. New macros stay, since the braces may be those of ``\\AtBeginDocument``."""
        if self._shadowed_by_group:
            self._macros.update(self._shadowed_by_group.pop())


def _parse_body(tokens: list[TexToken]) -> tuple[TexToken | int, ...]:
    """Replace #1 to #9 by the indices 0 to 8, and ## by #."""
    body: list[TexToken | int] = []
    follows_hash = False
    for token in tokens:
        if follows_hash and token.text[0] in "123456789":
            body.append(int(token.text[0]) - 1)
            if len(token.text) > 1:
                body.append(token._replace(text=token.text[1:]))
        elif follows_hash or token.text != "#":
            body.append(token)
        follows_hash = token.text == "#" and not follows_hash
    return tuple(body)


def _tokenize_text(text: str, command: TexToken) -> list[TexToken]:
    return list(iter(TokenStream(MappedText.from_location(text, command.location)).read_token, None))


def _read_latex_macro(stream: TokenStream) -> Macro:
    """Read ``[count][default]{body}``."""
    count = join_text(stream.read_optional_argument() or []).strip()
    parameters = [Parameter()] * (int(count) if len(count) == 1 and count in "0123456789" else 0)
    if parameters and (default := stream.read_optional_argument()) is not None:
        parameters[0] = Parameter(tuple(default))
    return Macro(_parse_body(stream.read_argument()), tuple(parameters))


def _define_command(command: TexToken, stream: TokenStream, macros: MacroTable) -> None:
    stream.accept("*")
    name = stream.read_name()
    macro = _read_latex_macro(stream)
    if command.text != r"\providecommand" or not macros.get(name):
        macros.define_macro(name, macro)


def _define_environment(command: TexToken, stream: TokenStream, macros: MacroTable) -> None:
    stream.accept("*")
    name = stream.read_name()
    macros.define_macro(rf"\begin{{{name}}}", _read_latex_macro(stream))
    macros.define_macro(rf"\end{{{name}}}", Macro(_parse_body(stream.read_argument())))


def _define_document_command(command: TexToken, stream: TokenStream, macros: MacroTable) -> None:
    """Define the macro if all its arguments are mandatory. Otherwise it stays unknown, and is never misread."""
    name = stream.read_name()
    specification = "".join(stream.read_name().split())
    body = _parse_body(stream.read_argument())
    if set(specification) <= {"m"}:
        macros.define_macro(name, Macro(body, (Parameter(),) * len(specification)))


def _define_primitive_macro(command: TexToken, stream: TokenStream, macros: MacroTable) -> None:
    r"""Read ``\name``, a parameter text such as ``(#1,#2)``, and ``{body}``."""
    name = stream.read_name()
    delimiters: list[list[str]] = [[]]
    while (token := stream.read_character()) and token.text != "{":
        if token.text == "}" or token.kind is TokenKind.PARAGRAPH:
            stream.push_tokens([token])
            return
        if token.text != "#":
            delimiters[-1].append(token.text)
        elif (following := stream.peek()) and following.text != "{":
            stream.read_character()
            delimiters.append([])
    body = _parse_body(stream.read_until(["}"]))
    parameters = tuple(Parameter(delimiter=tuple(delimiter)) for delimiter in delimiters[1:])
    macros.define_macro(name, Macro(body, parameters, tuple(delimiters[0])), command.text in (r"\gdef", r"\xdef"))


def _define_alias(command: TexToken, stream: TokenStream, macros: MacroTable) -> None:
    """Copy the target's present meaning, which a later redefinition of the target does not change."""
    name = stream.read_name()
    stream.accept("=")
    target = stream.read_character()
    if target is None:
        return
    # \let\name\relax only frees the name for a new definition.
    is_undefined = target.text in (r"\relax", r"\undefined", r"\@undefined")
    primitive = target._replace(text=name if is_undefined else target.text, is_primitive=True)
    macros.define_macro(name, macros.get(target.text) or Macro((primitive,)))


def _define_operator(command: TexToken, stream: TokenStream, macros: MacroTable) -> None:
    stream.accept("*")
    name = stream.read_name()
    tokens = [*_tokenize_text(r"\operatorname{", command), *stream.read_argument(), *_tokenize_text("}", command)]
    macros.define_macro(name, Macro(_parse_body(tokens)))


def _define_paired_delimiter(command: TexToken, stream: TokenStream, macros: MacroTable) -> None:
    """A call may have a star or a size before its argument. Neither changes its meaning."""
    name = stream.read_name()
    left, right = stream.read_argument(), stream.read_argument()
    tokens = [*_tokenize_text(r"\left", command), *left, *_tokenize_text(r" #2\right", command), *right]
    macros.define_macro(name, Macro(_parse_body(tokens), (Parameter(default=()), Parameter()), prefix=("*",)))


DEFINITION_PARSERS: dict[str, Callable[[TexToken, TokenStream, MacroTable], None]] = {
    **dict.fromkeys([r"\newcommand", r"\renewcommand", r"\providecommand", r"\DeclareRobustCommand"], _define_command),
    **dict.fromkeys([r"\newenvironment", r"\renewenvironment"], _define_environment),
    **dict.fromkeys([r"\NewDocumentCommand", r"\RenewDocumentCommand"], _define_document_command),
    **dict.fromkeys([r"\def", r"\gdef", r"\edef", r"\xdef"], _define_primitive_macro),
    r"\let": _define_alias,
    r"\DeclareMathOperator": _define_operator,
    r"\DeclarePairedDelimiter": _define_paired_delimiter,
}
