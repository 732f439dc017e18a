"""Valid payloads for a schema: chosen ones that reach every corner, and random ones from Hypothesis."""
