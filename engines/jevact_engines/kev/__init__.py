"""The kev engine."""
