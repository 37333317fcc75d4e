"""The tables of what kev_speed.py measured."""

from statistics import mean, median


def report(conversations, sides, has_a_model):
    """A conversation is a list of turns, and a turn holds each side's costs."""
    units = ("tokens", "passes", "cpu") if has_a_model else ("tokens", "passes")
    series = [[turn for turn in turns if is_judged(turn) and is_a_write(turn)] for turns in conversations]
    writes = [write for writes in series for write in writes]
    firsts, laters = [writes[0] for writes in series if writes], [write for writes in series for write in writes[1:]]
    for title, chosen in (("any", writes), ("a conversation's first", firsts), ("a later", laters)):
        waits = [{side: write[side]["check"] for side in sides} for write in chosen]
        print_table(f"proposal to verdict, for {title} write that every side asks about", waits, units)
    judged = [whole(turns, sides) for turns in conversations if any(map(is_judged, turns))]
    print_table("a whole conversation in which every side asks the judge", judged, units)
    if len(judged) < len(conversations):
        print_table("a whole conversation of any kind", [whole(turns, sides) for turns in conversations], units)
    for side in sides:
        print(f"{side}: {median(write[side]['questions'] for write in writes):g} questions for the median write")
        if has_a_model and side != sides[0]:
            widest = max(gap(write[sides[0]]["answers"], write[side]["answers"]) for write in writes)
            print(f"  answers to the questions that {sides[0]} asks too are within {widest:.1e}")


def is_judged(turn):
    return all(costs["questions"] for costs in turn.values())


def is_a_write(turn):
    return all(costs["kind"] == "write" for costs in turn.values())


def whole(turns, sides):
    """Every prefetch and check."""
    spent = {side: [turn[side][part] for turn in turns for part in ("ahead", "check")] for side in sides}
    return {side: {unit: sum(cost[unit] for cost in costs) for unit in costs[0]} for side, costs in spent.items()}


def print_table(title, cases, units):
    if not cases:
        return
    print(f"\n{title} ({len(cases)})")
    print(f"{'':20}{'median':>9}{'mean':>9}   against the first side: of the sums, median (range)")
    first = next(iter(cases[0]))
    for unit in units:
        for side in cases[0]:
            values, theirs = ([case[name][unit] for case in cases] for name in (side, first))
            line = f"{unit:7}{side:13}{median(values):9.2f}{mean(values):9.2f}"
            if side != first and (ratios := [a / b for a, b in zip(values, theirs, strict=True) if b]):
                line += f"   {sum(values) / sum(theirs):.3f}"
                line += f"  {median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(line)


def gap(expected, given):
    if isinstance(expected, dict):
        return max((gap(value, given[key]) for key, value in expected.items() if key in given), default=0)
    return abs(expected - given)
