"""The JSON Schema of a policy file, for editors. Run as a module, it prints grammar/policy.schema.json."""

import json

from pydantic.json_schema import GenerateJsonSchema

from jevact_dsl.language.policy.spec import PolicySpec


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def policy_schema() -> str:
    schema = PolicySpec.model_json_schema(schema_generator=_WithoutTitles)
    return json.dumps({"$schema": _WithoutTitles.schema_dialect, **schema, "title": "A jevact policy"}, indent=2)


if __name__ == "__main__":
    print(policy_schema())
