"""The bytes that an index sorts by, and the spans of it that a filter reads."""

from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from statecar.stores.documents import MISSING, rank
from statecar.stores.drivers.redis.indexes.columns import BEYOND, KEY_MARK, column, is_exact
from statecar.stores.drivers.redis.indexes.planning import Order, choose
from statecar.stores.query import AllOf, Among, AnyOf, Compare, Index, Selection, SortKey

SIGNS = st.sampled_from("+-")
DIGITS = st.builds("{}{}".format, st.sampled_from(["", "1" * 63, "1" + "0" * 62]), st.integers(0, 120))
EXPONENTS = st.sampled_from([0, 1, -1, 100, 101, -100, -101, 38, -163, 10**17, -(10**17)])
NUMBERS = st.one_of(
    st.builds(lambda *parts: Decimal("{}{}e{}".format(*parts)), SIGNS, DIGITS, EXPONENTS),
    st.builds(lambda sign, digits: int(sign + digits), SIGNS, DIGITS),
)
STRINGS = st.builds(
    "{}{}".format, st.sampled_from(["", "x" * 126]), st.text("\0\1\2ax\x7fé\uffff🚗", max_size=4)
)
VALUES = NUMBERS | STRINGS | st.sampled_from([MISSING, None, False, True, [], [1], {}, {"a": 1}])


@given(st.lists(VALUES, min_size=8, max_size=8))
def test_columns_sort_as_the_judge_does_and_tie_only_if_equal_or_cut(values):
    for a in values:
        assert len(column(a)) <= 260
        for b in values:
            if column(a) == column(b):
                assert rank(a) == rank(b) or not is_exact(column(a))
            else:
                assert rank(a) != rank(b)
                assert (column(a) + BEYOND < column(b)) == (rank(a) < rank(b))


def plan(*parts, sort=(), indexes=(("a",), ("a", "b"), ("b",), ())):
    known = [Index("app||", paths) for paths in indexes]
    return choose(Selection(root="app||", prefix="app||", filter=AllOf(parts), sort=sort, indexes=known))


def read_by(chosen, values):
    members = {value: column(value) + KEY_MARK + b"k" for value in values}
    return [v for span in chosen.spans for v, member in members.items() if span.low <= member < span.beyond]


def test_the_index_that_narrows_and_orders_most_is_chosen():
    newest = plan(Among("a", (1,)), sort=(SortKey("b", descending=True),))
    assert (newest.index.paths, newest.order) == (("a", "b"), Order.WHOLE)
    assert plan(Among("a", (1,))).index.paths == ("a",)
    assert plan(sort=(SortKey("a"), SortKey("b", descending=True))).order is Order.FIRST_COLUMN
    assert plan(Among("a", (1,), negated=True)) is None
    assert plan(AnyOf((Among("a", (1,)), Among("b", (1,))))) is None


def test_a_filter_reads_only_its_spans():
    either = AnyOf((Among("b", (9, 1, "5")), AllOf((Compare("b", ">", 3), Compare("b", "<=", 5)))))
    assert read_by(plan(either), [None, *range(12), "5", "6"]) == [1, 4, 5, 9, "5"]
    assert read_by(plan(either, Compare("b", ">=", 5)), [*range(12), "5"]) == [5, 9]
    assert read_by(plan(Among("b", (1,)), Among("b", (2,))), range(3)) == []
