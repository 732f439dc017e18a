"""The guard around user code: it blocks side effects, applies stubs, and pins the clock and randomness."""
