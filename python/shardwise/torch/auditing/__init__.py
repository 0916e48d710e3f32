"""The parts of `audit`. docs/back-ends.md says what each is for."""
