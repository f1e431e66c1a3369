"""Each test starts a real pool of its own, and changes it."""
