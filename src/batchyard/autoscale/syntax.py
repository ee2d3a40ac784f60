"""A parsed formula. Each expression knows where it is, for errors to point at."""

from dataclasses import dataclass
from typing import TypeAlias

from batchyard.autoscale.errors import SourcePosition


@dataclass(frozen=True)
class Literal:
    at: SourcePosition
    value: float | str


@dataclass(frozen=True)
class Name:
    at: SourcePosition
    name: str


@dataclass(frozen=True)
class Unary:
    at: SourcePosition
    operator: str
    operand: "Expression"


@dataclass(frozen=True)
class ChainLink:
    at: SourcePosition
    operator: str
    operand: "Expression"


@dataclass(frozen=True)
class Chain:
    """Operators that bind equally, applied from the left. It is flat so that a long sum is not a deep tree."""

    at: SourcePosition
    first: "Expression"
    links: tuple[ChainLink, ...]


@dataclass(frozen=True)
class Conditional:
    at: SourcePosition
    condition: "Expression"
    then: "Expression"
    otherwise: "Expression"


@dataclass(frozen=True)
class FunctionCall:
    at: SourcePosition
    name: str
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Attribute:
    at: SourcePosition
    owner: "Expression"
    name: str


@dataclass(frozen=True)
class MethodCall:
    at: SourcePosition
    owner: "Expression"
    name: str
    arguments: tuple["Expression", ...]


Expression: TypeAlias = Literal | Name | Unary | Chain | Conditional | FunctionCall | Attribute | MethodCall


@dataclass(frozen=True)
class Statement:
    target: Name | None
    expression: Expression
