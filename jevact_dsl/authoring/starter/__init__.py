"""The starter policy that `jevact init` writes."""
