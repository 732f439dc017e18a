"""Finding steps that give two outputs for one input: when called again in the same process, or in another."""
