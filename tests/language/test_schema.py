import json
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from jevact_dsl.language.policy.loading import bundled_policies
from jevact_dsl.language.policy.schema import policy_schema

SCHEMA = json.loads((Path(__file__).parents[2] / "grammar/policy.schema.json").read_text())


def test_the_schema_is_current():
    assert json.loads(policy_schema()) == SCHEMA, "run `make schema`"


@pytest.mark.parametrize("path", bundled_policies().values(), ids=bundled_policies())
def test_an_editor_accepts_the_bundled_policies_and_no_misspelt_key(path):
    policy = YAML(typ="safe").load(path)
    assert jsonschema_rs.is_valid(SCHEMA, policy)
    assert not jsonschema_rs.is_valid(SCHEMA, policy | {"write": {}})
