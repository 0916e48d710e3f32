"""What `check` is made of. docs/checking.md has the map."""
