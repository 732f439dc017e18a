from datetime import datetime, timedelta
from decimal import Decimal
from enum import IntFlag

import msgspec
from pydantic import BaseModel, Field, HttpUrl, computed_field, field_serializer


class Right(IntFlag):
    READ = 1
    WRITE = 2


class Called(BaseModel):
    lasted: timedelta
    name: str = Field(pattern=r"^[\w .-]+$")
    page: HttpUrl | None = None
    rights: dict[Right, Right]
    cost: Decimal = Field(max_digits=9)
    at: datetime

    @field_serializer("at")
    def in_seconds(self, at):
        return int(at.timestamp())

    @computed_field
    def is_long(self) -> bool:
        return self.lasted > timedelta(hours=1)


class Timed(msgspec.Struct):
    took: timedelta
    rights: Right
