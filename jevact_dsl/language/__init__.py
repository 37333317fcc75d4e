"""The policy language: YAML in, checked and compiled rules out."""
