import json
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl.authoring.starter.shape_inference import Vocabulary, infer_shape
from jevact_dsl.language import DiagnosticReport, Document, Origin, SourceFile, converter
from jevact_dsl.language.typecheck.shapes import shape_type


def shape(*values):
    return infer_shape(values, Vocabulary.of({}, values))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2], "number"),
        (["8.7", "15"], "number"),
        ([3, "4"], "number"),
        (["02134", "90210"], "str"),
        (["10.0.0.1"], "str"),
        ([True, None], "bool"),
        ([True, 1], "any"),
        ([None], "any"),
        (["2025-03-01", None], "date"),
        (["2025-03-01", "2025-03-01T10:00:00Z"], "time"),
        (["2025-13-45"], "str"),
        (["open", "closed"], "str"),
        ([[], [[1]]], [["number"]]),
        ([{}, {}], {"*": "any"}),
        ([{"id": 1}, "gone"], "any"),
        ([{"id": 1, "name": "x"}, {"id": 2, "total": 2.5}], {"id": "number", "name": "str", "total": "number"}),
        ([{"id": "a", "cabin": "x", "verified": True}], {"id": "str", "verified": "bool"}),
        ([{"OrderId": "a", "ShippingFee": 1}], {"OrderId": "str", "ShippingFee": "number"}),
        ([{"ID": "a", "region": "x"}], {"ID": "str", "region": "str"}),
        ([{"ticket_number": "a", "seats": 1}], {"ticket_number": "str", "seats": "number"}),
    ],
)
def test_values_give_their_shape(values, expected):
    assert shape(*values) == expected


@pytest.mark.parametrize(
    "secret",
    ["card_48213", "#W123", "zelda", "zelda_quorn", "Zelda Quorn", "zq@example.com", "2025-03-01", "ゼルダ", "ABCDEF"],
)
@pytest.mark.parametrize("entry", [5, "x", None, [1], {"status": "x", "total": 1}])
def test_the_keys_of_a_map_are_left_out(secret, entry):
    for entries in ({secret: entry}, {secret: entry, "yorick": entry}, {secret: entry, "yorick": False}):
        found = shape({"id": 1, "data": entries}, {"id": 2, "data": entries})
        assert list(found["data"]) == ["*"]


@pytest.mark.parametrize(
    "values",
    [
        [{"count": 2, "zelda": {"age": 1}, "yorick": {"age": 2}}],
        [{"owner": "zelda", "zelda": 5}],
        [{"ok": True, "zelda": 5}, {"ok": True, "yorick": 5}],
        [{"count": 1, "zelda_4821": "x"}],
        [{"zelda_card": 1, "yorick_card": 2}],
        [{"count": 1, "zelda": {"age": 1}}],
        [{"date": "2025-03-01", "zelda": ["early"], "yorick": "late"}],
        [{"Zelda Price": 3, "Yorick Day": 2}],
        [{"zelda_price": 3, "yorick_day": 2}],
        [{"id": 1, "Zelda": 3, "Zelda_Price": 3, "zelda day": 3}],
        [{"Id": 1, "Zelda": 3, "Zelda_Price": 3}],
    ],
)
def test_data_keys_beside_fields_are_left_out(values):
    assert "zelda" not in json.dumps(shape(*values)).lower()


SCALARS = st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9) | st.text(max_size=4)
SPELT = st.sampled_from(["1.5", "7", "007", "2025-03-01", "2025-03-01T10:00", ""])
KEYS = st.sampled_from(["id", "name", "total", "*", "zelda"]) | st.text(max_size=3)
JSON = st.recursive(
    SCALARS | SPELT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
)


@given(st.lists(JSON, min_size=1, max_size=3))
def test_every_value_fits_the_inferred_shape(values):
    report = DiagnosticReport()
    type_ = shape_type(shape(*values), (), Document(SourceFile("", "")), report)
    assert not report.diagnostics
    for value in values:
        assert "should be" not in repr(converter(type_, UTC)(value, Origin("it")))
