// `npm run fill` writes some years of carts. `npm run states` saves what Emmett itself makes of them, as the oracle.
import { writeFileSync } from "node:fs";
import { getSQLiteEventStore } from "@event-driven-io/emmett-sqlite";
import { stateAsJson } from "../wb.mjs";
import { evolve, initialState, versioning } from "./carts.ts";

const store = getSQLiteEventStore({ fileName: "carts.db" });
const carts = Array.from({ length: 30 }, (_, number) => `cart-${number}`);

function history(number: number) {
  const item = { productId: `book-${number % 4}`, quantity: 1 + (number % 3) };
  const generations = [{ ...item, euros: 5 + number }, { item, euros: 5 + number }, { item, cents: 599 + number }];
  return [
    { type: "CartOpened", data: { email: `buyer${number}@example.com` } },
    { type: "ItemAdded", data: generations[Math.floor(number / 10)] },
    { type: number % 3 ? "CartConfirmed" : "CartCancelled", data: { at: new Date(2024, 0, 1 + number).toJSON() } },
  ];
}

if (process.argv[2] === "fill") {
  for (const [number, cart] of carts.entries()) await store.appendToStream(cart, history(number));
} else {
  const lines = [];
  for (const key of carts) {
    const { state } = await store.aggregateStream(key, { evolve, initialState, read: { schema: { versioning } } });
    lines.push(JSON.stringify({ key, state: stateAsJson(state) }) + "\n");
  }
  writeFileSync("production.jsonl", lines.join(""));
}
