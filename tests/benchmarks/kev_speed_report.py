"""The medians of what kev_speed.py measured."""

from statistics import median

CLOCKS = ("wall", "cpu")


def report(conversations):
    writes = [check for conversation in conversations for check in conversation["checks"] if check["write"]]
    if not writes:
        return
    print(f"{len(writes)} writes in {len(conversations)} conversations")
    for kind in ("baseline", "warm"):
        tokens, questions = (median(w[kind]["usage"][key] for w in writes) for key in ("tokens_read", "questions"))
        print(f"{kind}: {tokens:.0f} tokens read and {questions:.0f} questions, at the median")
    print_header()
    print_row("proposal to verdict, warm", [(write["baseline"], write["warm"]) for write in writes])
    for how, kind in (("step", "warm"), ("check", "unaided")):
        wholes = [_whole(conversation, kind) for conversation in conversations]
        print_row(f"whole conversation by {how}", wholes)
        print_row("  all of them summed", [tuple(map(_total, zip(*wholes, strict=True)))])
    print_row("first check, nothing cached", [(write["baseline"], write["cold"]) for write in writes])
    if asked := [(write["warm"], write["lazy"]) for write in writes if write["lazy"]["usage"]["questions"]]:
        print_row("lazy against every question", asked)
    print(f"asking lazily, code settled {len(writes) - len(asked)} writes with no question")
    widest = max(gap(w["baseline"]["answers"], w[kind]["answers"]) for w in writes for kind in ("warm", "cold"))
    print(f"answers within {widest:.1e} of the baseline's")


def print_header():
    print(f"{'':30}  n  " + "".join(f"{clock + ' s: before':>14}  after  ratio (range)       " for clock in CLOCKS))


def print_row(name, pairs):
    cells = []
    for clock in CLOCKS:
        before, after = (median(pair[place][clock] for pair in pairs) for place in (0, 1))
        ratios = [a[clock] / b[clock] for a, b in pairs]
        cells.append(f"{before:14.1f} {after:6.1f} {median(ratios):5.1f}x ({min(ratios):4.1f} to {max(ratios):4.1f})")
    print(f"{name:30} {len(pairs):2}  " + "".join(cells))


def gap(expected, given):
    if isinstance(expected, dict):
        return max(gap(value, given[key]) for key, value in expected.items())
    return abs(expected - given)


def _whole(conversation, kind):
    checks, prefetches = conversation["checks"], conversation["prefetches"] if kind == "warm" else []
    return _total([check["baseline"] for check in checks]), _total([*prefetches, *(check[kind] for check in checks)])


def _total(times):
    return {clock: sum(each[clock] for each in times) for clock in CLOCKS}
