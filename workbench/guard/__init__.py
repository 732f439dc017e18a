"""The guard around user code: it blocks effects, answers with stubs, and pins the clock and randomness."""
