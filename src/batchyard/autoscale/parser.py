"""Turns a formula's text into statements."""

import math
from functools import cache, lru_cache
from typing import TYPE_CHECKING, cast

from batchyard.autoscale import syntax
from batchyard.autoscale.errors import MalformedError, SourcePosition, TooLongError
from batchyard.model.errors import shorten

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

LONGEST_FORMULA = 8192
MOST_STATEMENTS = 100
# Keeps the recursion over a formula well inside Python's stack.
DEEPEST_NESTING = 100

_GRAMMAR = r"""
    formula: statement? (";" statement?)*
    statement: (NAME "=")? expression

    ?expression: either | either QUESTION expression ":" expression -> choice
    ?either: both (OR both)*
    ?both: equality (AND equality)*
    ?equality: ordering (EQUALITY ordering)*
    ?ordering: sum (ORDERING sum)*
    ?sum: product ((PLUS | MINUS) product)*
    ?product: operand (TIMES operand)*
    ?operand: postfix | (MINUS | NOT) operand -> unary
    ?postfix: postfix "." NAME                -> member
            | postfix "." NAME _arguments     -> method
            | NAME _arguments                 -> call
            | NAME                            -> name
            | NUMBER                          -> number
            | STRING                          -> string
            | "(" expression ")"
    _arguments: "(" (expression ("," expression)*)? ")"

    QUESTION: "?"
    OR: "||"
    AND: "&&"
    EQUALITY: "==" | "!="
    ORDERING: "<=" | ">=" | "<" | ">"
    PLUS: "+"
    MINUS: "-"
    TIMES: "*" | /\/(?!\/)/
    NOT: "!"
    NAME: /\$?[A-Za-z_][A-Za-z0-9_]*/
    NUMBER: /([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?/
    STRING: /"[^"\n]*"/

    %ignore /\s+/
    %ignore /\/\/[^\r\n]*/
"""
_TERMINAL_WORDS = {
    "NUMBER": "a value",
    "PLUS": "an operator",
    "COLON": "':'",
    "COMMA": "','",
    "RPAR": "')'",
    "SEMICOLON": "';'",
}


@lru_cache(maxsize=256)
def parse(text: str) -> tuple[syntax.Statement, ...]:
    if len(text) > LONGEST_FORMULA:
        raise TooLongError(
            f"A formula may have {LONGEST_FORMULA} characters; this has {len(text)}", _position(text, LONGEST_FORMULA)
        )
    statements = tuple(_statement(tree) for tree in _subtrees(_tree(text)))
    if not statements:
        raise MalformedError("The formula has no statement")
    if len(statements) > MOST_STATEMENTS:
        excess = statements[MOST_STATEMENTS]
        raise TooLongError(
            f"A formula may have {MOST_STATEMENTS} statements; this has {len(statements)}",
            (excess.target or excess.expression).at,
        )
    return statements


@cache
def _parser() -> "Lark":
    # Importing Lark and building the tables would slow every start of the server.
    from lark import Lark

    return Lark(_GRAMMAR, start="formula", parser="lalr", lexer="basic")


def _tree(text: str) -> "Tree[Token]":
    from lark import UnexpectedCharacters, UnexpectedToken

    try:
        return _parser().parse(text)
    except UnexpectedCharacters as fault:
        cause = "The string has no closing quote" if fault.char == '"' else f"Unexpected character {fault.char!r}"
        raise MalformedError(cause, SourcePosition(fault.line, fault.column)) from None
    except UnexpectedToken as fault:
        wanted = " or ".join(word for name, word in _TERMINAL_WORDS.items() if name in fault.accepts) or "a name"
        if fault.token.type == "$END":
            raise MalformedError(f"Expected {wanted}, but the formula ends", _position(text, len(text))) from None
        raise MalformedError(f"Expected {wanted}, not '{shorten(fault.token)}'", _start(fault.token)) from None


def _statement(tree: "Tree[Token]") -> syntax.Statement:
    target = next((syntax.Name(_start(token), str(token)) for token in _tokens(tree)), None)
    return syntax.Statement(target, _expression(_subtrees(tree)[0], depth=1))


def _expression(tree: "Tree[Token]", depth: int) -> syntax.Expression:
    # The grammar keeps one token for each expression: its name, its literal or its first operator.
    tokens = _tokens(tree)
    text, at = str(tokens[0]), _start(tokens[0])
    if depth > DEEPEST_NESTING:
        raise MalformedError(f"Expressions may be nested {DEEPEST_NESTING} deep, and no deeper", at)
    parts = tuple(_expression(subtree, depth + 1) for subtree in _subtrees(tree))
    match tree.data:
        case "number":
            return syntax.Literal(at, _number(text, at))
        case "string":
            return syntax.Literal(at, text[1:-1])
        case "name":
            return syntax.Name(at, text)
        case "call":
            return syntax.FunctionCall(at, text, parts)
        case "member":
            return syntax.Attribute(at, parts[0], text)
        case "method":
            return syntax.MethodCall(at, parts[0], text, parts[1:])
        case "unary":
            return syntax.Unary(at, text, parts[0])
        case "choice":
            return syntax.Conditional(at, *parts)
    links = (syntax.ChainLink(_start(token), str(token), part) for token, part in zip(tokens, parts[1:], strict=True))
    return syntax.Chain(parts[0].at, parts[0], tuple(links))


def _number(text: str, at: SourcePosition) -> float:
    if math.isinf(number := float(text)):
        raise MalformedError("The number is too large for a double", at)
    return number


def _tokens(tree: "Tree[Token]") -> "list[Token]":
    return [child for child in tree.children if isinstance(child, str)]


def _subtrees(tree: "Tree[Token]") -> "list[Tree[Token]]":
    return [child for child in tree.children if not isinstance(child, str)]


def _start(token: "Token") -> SourcePosition:
    return SourcePosition(cast(int, token.line), cast(int, token.column))


def _position(text: str, offset: int) -> SourcePosition:
    return SourcePosition(text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))
