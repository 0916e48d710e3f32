"""Measures the prover: how many wrong mutants of the rules it refutes, and how many right ones."""
