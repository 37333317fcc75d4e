"""Checking: names, types and warnings. It turns syntax trees into typed terms."""
