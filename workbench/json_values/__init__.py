"""JSON values: the codec, and the one set of functions that walk, read, change and compare them."""
