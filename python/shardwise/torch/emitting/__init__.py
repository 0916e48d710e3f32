"""The parts of `emit`. docs/back-ends.md says what each is for."""
