"""Reads YAML and parses expressions, keeping each one's place in the file for diagnostics."""
