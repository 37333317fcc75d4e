"""The gating proxy and the HTTP API."""
