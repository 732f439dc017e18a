"""Valid payloads for a schema: chosen ones, and random ones."""
