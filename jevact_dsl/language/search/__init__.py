"""Finding a whole value in free text: what `mentioned`, `user_said` and `agent_said` are built on."""
