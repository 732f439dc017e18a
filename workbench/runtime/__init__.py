"""What an application gets from `workbench.load`. It needs no library but msgspec and jsonschema-rs."""
