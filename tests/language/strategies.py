"""Random expressions over the shop, most of which type-check, and random data for them."""

from functools import cache

from hypothesis import strategies as st

ORDER = "order(args.order_id)"
_LEAVES = {
    "bool": [
        "true",
        "called('get_order')",
        "args.extra",
        "failed('*')",
        "user_said(args.note)",
        "mentioned(args.amount)",
    ],
    "number": ["0", "1", "-2.5", "99999999999999999999", "args.amount", "args.copies", f"{ORDER}.total", "args.extra"],
    "str": ["'a'", "''", "'2025-03-01'", "args.note", "args.due", "args.reason", f"{ORDER}.id", "args.extra"],
    "time": ["now", f"{ORDER}.placed", "args.extra"],
    "date": ["date(now)", "args.extra"],
    "duration": ["hours(1)", "args.extra"],
    "numbers": ["[]", f"[l.price for l in {ORDER}.lines]", "[o.total for o in order.all]", "args.extra"],
    "strs": ["args.items", "[c.args.order_id for c in siblings('refund')]", "args.extra"],
    "any": ["args.extra", "args", ORDER, "null", "calls('*')", "args.extra.a", "args.extra[0]"],
}
_FORMS = {
    "bool": [
        *("<bool> and <bool>", "<bool> or <bool>", "not <bool>", "surely(<bool>)", "known(<any>)"),
        *(
            f"<{kind}> {symbol} <{kind}>"
            for kind in ("number", "str", "time", "date", "duration")
            for symbol in ("==", "<")
        ),
        *("<any> != <any>", "<any> in <any>", "<str> in <strs>", "<numbers> == <numbers>", "<any> <= <any>"),
        *(
            "matches(<str>, <str>)",
            "starts_with(<str>, <str>)",
            "within(<str>, <str>)",
            "mentioned(<any>)",
            "any(<any>)",
            "known(order(<any>))",
        ),
        *("all(x > <number> for x in <numbers> if <bool>)", "any(a == b for a, b in <any>)"),
    ],
    "number": [
        *(f"<number> {symbol} <number>" for symbol in ("+", "-", "*", "/", "//", "%")),
        *("-<number>", "abs(<number>)", "round(<number>, <number>)", "number(<str>)", "len(<any>)", "sum(<numbers>)"),
        *("min(<numbers>)", "max(<number>, <number>)", "count(<any>, <any>)", "hours(<duration>)", "weekday(<date>)"),
        *("<numbers>[<number>]", "<duration> / <duration>", "coalesce(<number>, <number>)", "{'a': 1}[<str>]"),
    ],
    "str": [
        *("<str> + <str>", "lower(<str>)", "text(<any>)", "<str>[<number>:<number>]", "<str> if <bool> else <str>"),
        "replace(<str>, <str>, <str>)",
    ],
    "time": ["time(<str>)", "time(<number>)", "time(<date>, <str>)", "<time> + <duration>"],
    "date": ["date(<str>)", "date(<time>)", "<date> - <duration>"],
    "duration": ["days(<number>)", "<time> - <time>", "<duration> * <number>", "<duration> / <number>"],
    "numbers": ["[<number>, <number>]", "sorted(<numbers>)", "set(<numbers>)", "<numbers> - <numbers>"],
    "strs": ["split(<str>, <str>)", "keys(<any>)", "strings(<any>)", "<strs> + <strs>"],
    "any": [
        *(f"<{kind}>" for kind in _LEAVES if kind != "any"),
        *("flatten(<any>)", "zip(<any>, <any>)", "values(<any>)", "sorted(<any>)", "set(<any>)", "<any>[<any>]"),
        *("{<any>: <any>}", "[<any>, <any>]", "<any> + <any>", "<any> - <any>", "sum(<any>)", "max(<any>)"),
    ],
}


@cache
def expressions(kind, depth=3):
    @st.composite
    def filled(draw):
        form = draw(st.sampled_from(_FORMS[kind]))
        for inner in _LEAVES:
            while f"<{inner}>" in form:
                form = form.replace(f"<{inner}>", f"({draw(expressions(inner, depth - 1))})", 1)
        return form

    leaves = st.sampled_from(_LEAVES[kind])
    return st.one_of(filled(), filled(), filled(), leaves) if depth else leaves


numbers = st.one_of(st.integers(-3, 3), st.floats(allow_nan=False, allow_infinity=False), st.just(10**200))
texts = st.one_of(
    st.text(max_size=5), st.sampled_from(["A-100", "0001-01-01", "9999-12-31T23:59-12:00", "1e999", "(", "14:30"])
)
data = st.recursive(
    st.one_of(st.none(), st.booleans(), numbers, texts),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "price"]), inner, max_size=2),
    max_leaves=6,
)
arguments = st.fixed_dictionaries(
    {"amount": numbers}, optional={"note": texts, "due": texts, "items": st.lists(texts, max_size=3), "extra": data}
)
orders = st.fixed_dictionaries({}, optional=dict.fromkeys(("total", "placed", "lines"), data))
