"""The application's own event classes as schemas: pydantic models, msgspec structs and dataclasses."""
