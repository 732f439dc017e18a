"""The parts of the harness: the guard, the stubs, the clock and chance."""
