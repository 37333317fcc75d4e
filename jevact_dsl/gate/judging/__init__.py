"""The gate's dealings with its judge: choosing it, putting questions to it, and reading its answers."""
