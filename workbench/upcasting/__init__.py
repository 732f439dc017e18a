"""Steps, the chain that they form, and running a stream through it."""
