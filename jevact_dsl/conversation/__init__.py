"""Any provider's messages and tool schemas in one normal form."""
