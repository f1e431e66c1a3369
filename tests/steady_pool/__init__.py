"""The tests share one real pool in a steady state, and only read it."""
