"""The expression grammar and the policy's JSON Schema."""
