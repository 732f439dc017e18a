// Shopping carts: the events, the one upcaster, and the fold.
import type { Event } from "@event-driven-io/emmett";

type Item = { productId: string; quantity: number };

export type CartEvent =
  | Event<"CartOpened", { email: string }>
  | Event<"ItemAdded", { item: Item; cents: number }>
  | Event<"CartConfirmed", { at: string }>
  | Event<"CartCancelled", { at: string }>;

export function upcast(event: Event<string, any>): CartEvent {
  let data = event.data;
  if (event.type === "ItemAdded" && "productId" in data) {
    data = { item: { productId: data.productId, quantity: data.quantity }, euros: data.euros };
  }
  if (event.type === "ItemAdded" && "euros" in data) {
    data = { item: data.item, cents: data.euros * 100 };
  }
  return { ...event, data } as CartEvent;
}

export const versioning = { upcast };

export type Cart = { status: string; items: Map<string, number>; cents: number };

export const initialState = (): Cart => ({ status: "empty", items: new Map(), cents: 0 });

export function evolve(cart: Cart, { type, data }: CartEvent): Cart {
  switch (type) {
    case "CartOpened":
      return { ...cart, status: "open" };
    case "ItemAdded": {
      const { productId, quantity } = data.item;
      const items = new Map(cart.items).set(productId, (cart.items.get(productId) ?? 0) + quantity);
      return { ...cart, items, cents: cart.cents + quantity * data.cents };
    }
    case "CartConfirmed":
      return { ...cart, status: "confirmed" };
    case "CartCancelled":
      return { ...cart, status: "cancelled" };
    default:
      return cart;
  }
}
