"""The pairing of a given history's turns with the remembered ones."""

from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.gate.state.matching import matches


class Counted(int):
    """A number that counts how often it is looked up or compared."""

    uses = 0

    def __hash__(self):
        Counted.uses += 1
        return int.__hash__(self)

    def __eq__(self, other):
        Counted.uses += 1
        return int.__eq__(self, other)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.randoms(use_true_random=True), st.integers(0, 300), st.sampled_from([2, 30, 1000]))
def test_pairs_are_equal_items_in_order_and_a_window_is_found_whole(random, length, kinds):
    old, other = ([random.randrange(kinds) for _ in range(length)] for _ in range(2))
    window = old[random.randint(0, length) :]
    for new in (other, window):
        pairs = matches(old, new)
        assert all(new[n] == old[o] for n, o in pairs)
        assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    assert len(pairs) == len(window)


def test_the_work_grows_with_the_length_where_every_other_turn_is_gone():
    old = [Counted(-n if n % 2 else n % 4) for n in range(4000)]
    Counted.uses = 0
    assert len(matches(old, old[::2])) == 2000
    assert Counted.uses < 100 * len(old)
