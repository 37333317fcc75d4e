"""The medians of what kev_speed.py measured."""

from statistics import median

CLOCKS = ("wall", "cpu")


def report(conversations):
    writes = [check for conversation in conversations for check in conversation["checks"] if check["write"]]
    if not writes:
        return
    usage = {key: median(write["baseline"]["usage"][key] for write in writes) for key in ("tokens_read", "questions")}
    print(f"{len(writes)} writes in {len(conversations)} conversations; the baseline's median write: {usage}")
    print(f"{'':44}  n  wall: before  after  ratio (range)        CPU time: before  after  ratio (range)")
    for side in dict.fromkeys(side for write in writes for side in write["sides"]):
        _side(side, [conversation for conversation in conversations if side in conversation["prefetches"]])
    both = [write["sides"] for write in writes if {"onnx", "int8"} <= write["sides"].keys()]
    for kind in ("warm", "cold") if both else ():
        _row(f"int8 against onnx, {kind}", [(sides["onnx"][kind], sides["int8"][kind]) for sides in both])


def _side(side, conversations):
    writes = [(c["baseline"], c["sides"][side]) for each in conversations for c in each["checks"] if c["write"]]
    _row(f"{side}: proposal to verdict, warm", [(baseline, ours["warm"]) for baseline, ours in writes])
    for how, kind in (("step", "warm"), ("check", "unaided")):
        wholes = [_whole(conversation, side, kind) for conversation in conversations]
        _row(f"{side}: whole conversation by `{how}`", wholes)
        _row(f"{side}:   all conversations summed", [tuple(map(_total, zip(*wholes, strict=True)))])
    _row(f"{side}: first check, nothing cached", [(baseline, ours["cold"]) for baseline, ours in writes])
    asked = [(ours["warm"], ours["lazy"]) for _, ours in writes if ours["lazy"]["usage"]["questions"]]
    if asked:
        _row(f"{side}: lazy against every question", asked)
    gap = max(
        _gap(baseline["answers"], ours[kind]["answers"]) for baseline, ours in writes for kind in ("warm", "cold")
    )
    print(
        f"  code settled {len(writes) - len(asked)} writes with no question; answers within {gap:.1e} of the baseline's"
    )


def _whole(conversation, side, kind):
    checks, prefetches = conversation["checks"], conversation["prefetches"][side] if kind == "warm" else []
    return _total(c["baseline"] for c in checks), _total([*prefetches, *(c["sides"][side][kind] for c in checks)])


def _total(times):
    times = list(times)
    return {clock: sum(each[clock] for each in times) for clock in CLOCKS}


def _gap(expected, given):
    if isinstance(expected, dict):
        return max(_gap(value, given[key]) for key, value in expected.items())
    return abs(expected - given)


def _row(name, pairs):
    cells = []
    for clock in CLOCKS:
        before, after = (median(pair[place][clock] for pair in pairs) for place in (0, 1))
        ratios = [a[clock] / b[clock] for a, b in pairs]
        cells.append(f"{before:12.1f} {after:6.1f} {median(ratios):5.1f}x ({min(ratios):4.1f} to {max(ratios):4.1f})")
    print(f"{name:44} {len(pairs):2}  " + "     ".join(cells))
