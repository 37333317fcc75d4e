"""Turning replayed decisions into policy tests."""
