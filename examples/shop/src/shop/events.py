"""The shop's events. An order has been placed in three generations."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field, model_validator

Email = Annotated[str, Field(json_schema_extra={"x-personal": True})]
COUPONS = ("SPRING", "WELCOME")


class Line(BaseModel):
    sku: str
    quantity: int = Field(ge=1, le=1000)
    price: Decimal


class PlacedV1(BaseModel):
    kind: Literal["Placed.v1"]
    email: Email
    cents: int = Field(ge=0, le=10**9)


class PlacedV2(BaseModel):
    kind: Literal["Placed.v2"]
    email: Email
    total: Decimal


class PlacedV3(BaseModel):
    kind: Literal["Placed.v3"]
    email: Email
    total: Decimal
    lines: list[Line] = []
    coupon: str | None = None
    country: Annotated[str | None, Field(json_schema_extra={"x-personal": False})] = None

    @model_validator(mode="after")
    def makes_sense(self):
        if self.lines and self.total != sum(line.quantity * line.price for line in self.lines):
            raise ValueError("the total is not the sum of the lines")
        if self.coupon not in (None, *COUPONS):
            raise ValueError("there is no such coupon")
        return self


class Shipped(BaseModel):
    kind: Literal["Shipped.v1"]
    at: datetime


Stored = Annotated[PlacedV1 | PlacedV2 | PlacedV3 | Shipped, Field(discriminator="kind")]
