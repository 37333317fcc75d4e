"""The `jevact` command. Its modules only parse, call and print."""
