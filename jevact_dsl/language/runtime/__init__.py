"""Evaluates checked expressions, in a logic that has unknown beside true and false."""
