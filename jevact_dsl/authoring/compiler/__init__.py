"""From a policy in prose to one in the language."""
