"""The one client for hosted and local language models, which the engines and the compiler share.

`servers` is quick to import. `client` and `connection` import Pydantic AI and a provider's SDK, so import them late.
"""
