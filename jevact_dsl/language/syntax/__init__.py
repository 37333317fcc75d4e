"""Reading: YAML with the place of every value, the parser of expressions, and diagnostics."""
