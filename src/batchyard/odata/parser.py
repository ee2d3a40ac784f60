"""Reads the text of a $filter and checks it against a list's properties."""

from functools import cache
from typing import TYPE_CHECKING, cast

from batchyard.model.errors import shorten
from batchyard.model.times import parse_instant
from batchyard.odata.expressions import AllOf, AnyOf, Comparison, Expression, Operator, Value
from batchyard.odata.properties import Properties, Property, PropertyType

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

# These also keep the SQL made from a filter inside SQLite's own limits.
LONGEST_FILTER = 8192
DEEPEST_NESTING = 16

_GRAMMAR = r"""
    ?any_of: all_of (_OR all_of)*
    ?all_of: term (_AND term)*
    ?term: NAME OPERATOR _literal                -> comparison
         | STARTS_WITH "(" NAME "," _literal ")" -> call
         | "(" any_of ")"
    _literal: TEXT | TIME | INTEGER | FLAG

    _OR: /or\b/i
    _AND: /and\b/i
    OPERATOR: /(eq|ne|gt|ge|lt|le)\b/i
    STARTS_WITH.2: /startswith\b/i
    NAME: /[A-Za-z_][A-Za-z0-9_\/]*/
    TEXT: /'(?:[^']|'')*'/
    TIME: /datetime'[^']*'/i
    INTEGER: /-?[0-9]{1,18}\b/
    FLAG: /(true|false)\b/i

    %ignore /\s+/
"""
_LITERALS = {
    PropertyType.TEXT: "TEXT",
    PropertyType.PATH: "TEXT",
    PropertyType.TIME: "TIME",
    PropertyType.INTEGER: "INTEGER",
    PropertyType.FLAG: "FLAG",
}
_TERMINAL_WORDS = {
    "NAME": "a property",
    "OPERATOR": "an operator (eq, ne, gt, ge, lt, le)",
    "TEXT": "a value ('text', an integer, true, false, datetime'...')",
    "_AND": "'and'",
    "_OR": "'or'",
    "LPAR": "'('",
    "RPAR": "')'",
    "COMMA": "','",
}


class FilterError(ValueError):
    """Says where a filter is wrong, and how."""


def parse_filter(text: str, properties: Properties) -> Expression:
    if len(text) > LONGEST_FILTER:
        raise FilterError(f"must not exceed {LONGEST_FILTER} characters")
    return _check(_parse(text), properties, depth=0)


@cache
def _parser() -> "Lark":
    # Importing Lark and building the tables would slow every start of the server.
    from lark import Lark

    return Lark(_GRAMMAR, start="any_of", parser="lalr")


def _parse(text: str) -> "Tree[Token]":
    from lark import UnexpectedCharacters, UnexpectedToken

    try:
        return _parser().parse(text)
    except UnexpectedCharacters as fault:
        position, expected = fault.pos_in_stream, fault.allowed
    except UnexpectedToken as fault:
        position, expected = len(text) if fault.token.type == "$END" else fault.pos_in_stream, fault.accepts
    words = [word for terminal, word in _TERMINAL_WORDS.items() if terminal in expected]
    raise FilterError(f"at position {(position or 0) + 1}: expected {' or '.join(words)}")


def _check(tree: "Tree[Token]", properties: Properties, depth: int) -> Expression:
    if depth > DEEPEST_NESTING:
        raise FilterError(f"is nested more than {DEEPEST_NESTING} levels deep")
    if tree.data in ("any_of", "all_of"):
        terms = tuple(_check(term, properties, depth + 1) for term in cast("list[Tree[Token]]", tree.children))
        return AnyOf(terms) if tree.data == "any_of" else AllOf(terms)
    first, second, literal = cast("list[Token]", tree.children)
    name, operator = (second, first) if tree.data == "call" else (first, second)
    try:
        return _comparison(str(name), Operator(operator.casefold()), literal, properties)
    except ValueError as fault:
        raise FilterError(f"at position {(name.start_pos or 0) + 1}: {shorten(name)}: {fault}") from None


def _comparison(name: str, operator: Operator, literal: "Token", properties: Properties) -> Comparison:
    if name not in properties:
        raise ValueError(f"this list can be filtered by {', '.join(properties) or 'no property'}")
    rules = properties[name]
    if operator not in rules.operators:
        raise ValueError(f"does not take {operator}, only {', '.join(rules.operators)}")
    return Comparison(name, operator, _value(literal, rules))


def _value(literal: "Token", rules: Property) -> Value:
    if literal.type != _LITERALS[rules.kind]:
        raise ValueError(f"expected {rules.kind.value}")
    if rules.kind is PropertyType.INTEGER:
        return int(literal)
    if rules.kind is PropertyType.FLAG:
        return literal.lower() == "true"
    text = literal.partition("'")[2][:-1].replace("''", "'")
    if rules.kind is PropertyType.TIME:
        return parse_instant(text)
    if rules.kind is PropertyType.PATH:
        return text.replace("\\", "/").lstrip("/")
    if rules.choices and text.lower() not in rules.choices:
        raise ValueError(f"expected one of {', '.join(rules.choices)}")
    return text.lower()
