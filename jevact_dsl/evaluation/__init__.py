"""Replay, policy tests, tuning, scores and reports."""
