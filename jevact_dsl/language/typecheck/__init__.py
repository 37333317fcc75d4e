"""Resolves the names in a policy's expressions and checks their types."""
