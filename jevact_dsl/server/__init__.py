"""The gating proxy and the HTTP API. Needs the `serve` extra; `app.create_app` puts it together."""
