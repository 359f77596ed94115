"""A filter as MongoDB's conditions: a rough one on the stored document, and an exact one on its terms.

The rough one is cheap and can use an index. It lets by every match that is stored as BSON, and some others.
"""

from decimal import Decimal
from typing import Any

from statecar.stores.documents import encode, is_number
from statecar.stores.drivers.mongodb import terms
from statecar.stores.query import AllOf, Among, AnyOf, Compare, Filter, Number

Condition = dict[str, Any]

_OPERATORS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
READ_AS_STRINGS = ["date", "binData"]
_MOST_LEVELS = 12
_MOST_OPERAND_BYTES = 2**21


def all_of(conditions: list[Condition]) -> Condition:
    """The empty condition is always true."""
    conditions = [each for each in conditions if each]
    return {"$and": conditions} if len(conditions) > 1 else next(iter(conditions), {})


def any_of(conditions: list[Condition]) -> Condition:
    if not all(conditions):
        return {}
    return conditions[0] if len(conditions) == 1 else {"$or": conditions}


class Translation:
    def __init__(self, tree: AllOf) -> None:
        self.names: dict[str, str] = {}
        """The name of each path's term."""
        self.is_exact = True
        """Whether `on_terms` passes only matches, apart from rows with a term that is unsure."""
        self.narrowed_paths: list[str] = []
        """Those on which an index would serve `rough`, with equalities first."""
        self._room = _MOST_OPERAND_BYTES
        parts = sorted(tree.parts, key=lambda part: not isinstance(part, Among))
        pairs = [self._translate(part, 1) for part in parts]
        for part, (rough, _) in zip(parts, pairs, strict=True):
            if rough and isinstance(part, Among | Compare):
                self.narrowed_paths.append(part.path)
        self.rough = all_of([rough for rough, _ in pairs])
        self.on_terms = all_of([exact for _, exact in pairs])

    def name(self, path: str) -> str:
        return self.names.setdefault(path, f"term{len(self.names)}")

    def _translate(self, tree: Filter, level: int) -> tuple[Condition, Condition]:
        if isinstance(tree, AllOf | AnyOf):
            if level <= _MOST_LEVELS:
                pairs = [self._translate(part, level + 1) for part in tree.parts]
                combine = all_of if isinstance(tree, AllOf) else any_of
                return combine([rough for rough, _ in pairs]), combine([exact for _, exact in pairs])
        elif terms.can_follow(tree.path) and self._has_room(tree):
            name, field = self.name(tree.path), terms.field(tree.path)
            exact = self._among(name, tree) if isinstance(tree, Among) else _compare(name, tree)
            return _rough(field, tree) if field else {}, any_of([exact, {f"{name}.rank": terms.UNSURE}])
        self.is_exact = False
        return {}, {}

    def _has_room(self, leaf: Among | Compare) -> bool:
        """A command is at most 16 MiB, and BSON spends some bytes on each element of a list."""
        operands = leaf.values if isinstance(leaf, Among) else (leaf.bound,)
        self._room -= len(encode(operands)) + 8 * len(operands)
        return self._room >= 0

    def _among(self, name: str, leaf: Among) -> Condition:
        scalars = [value for value in leaf.values if type(value) in (str, bool)]
        for number in filter(is_number, leaf.values):
            operand, meant = terms.nearest(number)
            scalars += [operand] if meant == number else []
        ranks = [terms.NULL] if None in leaf.values else []
        if any(type(value) in (list, dict) for value in leaf.values):
            self.is_exact = False
            ranks += [] if leaf.negated else [terms.CONTAINER]
        either = [{f"{name}.scalar": {"$in": scalars}}, {f"{name}.rank": {"$in": ranks}}]
        return {"$nor" if leaf.negated else "$or": either}


def _compare(name: str, leaf: Compare) -> Condition:
    operator: str = leaf.operator
    operand: Any = leaf.bound
    if not isinstance(leaf.bound, str):
        operand, meant = terms.nearest(leaf.bound)
        if meant != leaf.bound:
            passes_itself = (meant > leaf.bound) == (operator[0] == ">")
            operator = operator[0] + ("=" if passes_itself else "")
    return {f"{name}.scalar": {_OPERATORS[operator]: operand}}


def _rough(field: str, leaf: Among | Compare) -> Condition:
    test: Condition
    operands = leaf.values if isinstance(leaf, Among) else (leaf.bound,)
    if isinstance(leaf, Among):
        if leaf.negated or any(value is None or type(value) in (list, dict) for value in operands):
            return {}
        test = {
            "$in": [each for value in operands for each in (_forms(value) if is_number(value) else [value])]
        }
    elif isinstance(leaf.bound, str):
        test = {_OPERATORS[leaf.operator]: leaf.bound}
    else:
        forms = _forms(leaf.bound)
        test = {"$gte": min(forms)} if leaf.operator[0] == ">" else {"$lte": max(forms)}
    has_strings = any(type(value) is str for value in operands)
    return any_of([{field: test}, *([{field: {"$type": READ_AS_STRINGS}}] if has_strings else [])])


def _forms(number: Number) -> list[int | float]:
    """As an integer holds it, and as a double does."""
    return list({terms.nearest(number)[0], float(Decimal(number))})
