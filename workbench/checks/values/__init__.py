"""What a step does to values: its lineage, and the rules that follow from it."""
