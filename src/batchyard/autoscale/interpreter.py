"""Runs a parsed formula."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from batchyard.autoscale import operators, syntax
from batchyard.autoscale.errors import FormulaError, SourcePosition
from batchyard.autoscale.functions import Functions, StopEvaluation
from batchyard.autoscale.samples import History
from batchyard.autoscale.values import Value, double, type_name
from batchyard.autoscale.variables import Variables
from batchyard.model.scaling import Evaluation, Inputs

# The language has no loops, so only vectors can make a formula slow: `v = ln(v, v)` doubles one. Evaluation holds up
# the scheduler, so the elements of every vector that an expression yields are counted against this.
MOST_ELEMENTS = 250_000


def run(statements: Iterable[syntax.Statement], inputs: Inputs) -> Evaluation:
    return _Interpreter(inputs).run(statements)


class _Interpreter:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._variables = Variables(inputs)
        self._functions = Functions(inputs.now)
        self._elements = 0

    def run(self, statements: Iterable[syntax.Statement]) -> Evaluation:
        with suppress(StopEvaluation):
            for statement in statements:
                value = self._value(statement.expression)
                if statement.target:
                    with _blame(statement.target.at):
                        self._variables.assign(statement.target.name, value)
        return self._variables.outcome()

    def _value(self, expression: syntax.Expression) -> Value:
        with _blame(expression.at):
            return self._counted(self._compute(expression))

    def _compute(self, expression: syntax.Expression) -> Value:
        match expression:
            case syntax.Literal(_, value):
                return value
            case syntax.Name(_, name):
                return self._variables.read(name)
            case syntax.Unary(_, operator, operand):
                return operators.unary(operator, self._value(operand))
            case syntax.Chain():
                return self._chain(expression)
            case syntax.Conditional(_, condition, then, otherwise):
                return self._value(then if double(self._value(condition), "The condition") else otherwise)
            case syntax.FunctionCall(_, name, arguments):
                return self._functions.call(name, [self._value(argument) for argument in arguments])
            case syntax.Attribute(_, owner, name):
                return operators.member(self._value(owner), name)
            case syntax.MethodCall(_, owner, name, arguments):
                return self._history(owner).call(name, [self._value(argument) for argument in arguments])

    def _chain(self, chain: syntax.Chain) -> Value:
        value = self._value(chain.first)
        for link in chain.links:
            with _blame(link.at):
                if link.operator in ("&&", "||"):
                    value = self._logical(value, link)
                else:
                    value = self._counted(operators.binary(link.operator, value, self._value(link.operand)))
        return value

    def _logical(self, left: Value, link: syntax.ChainLink) -> float:
        role = f"Each side of {link.operator}"
        truth = bool(double(left, role))
        if truth == (link.operator == "&&"):
            truth = bool(double(self._value(link.operand), role))
        return float(truth)

    def _history(self, owner: syntax.Expression) -> History:
        if isinstance(owner, syntax.Name) and (metric := self._variables.metric(owner.name)):
            return History(metric, self._inputs)
        raise FormulaError(f"Only a metric has methods, not a {type_name(self._value(owner))}")

    def _counted(self, value: Value) -> Value:
        if isinstance(value, tuple):
            self._elements += len(value)
            if self._elements > MOST_ELEMENTS:
                raise FormulaError(f"The formula works through more than {MOST_ELEMENTS} vector elements")
        return value


@contextmanager
def _blame(at: SourcePosition) -> Iterator[None]:
    try:
        yield
    except FormulaError as error:
        error.at = error.at or at
        raise
