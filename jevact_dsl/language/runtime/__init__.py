"""Evaluating: values, three-valued logic, and terms compiled to closures."""
