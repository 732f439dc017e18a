// The program's side of wb's protocol, for JavaScript and TypeScript. `wb init` writes this file.
import { createInterface } from "node:readline";

const RealDate = Date;
let isUpcasting = false;

// What the clock or chance gives an upcaster would be stored for good.
function forbidClockAndChance() {
  const unlessUpcasting = (real, what) => () => {
    if (isUpcasting) throw new Error(`an upcaster must not read ${what}`);
    return real();
  };
  RealDate.now = unlessUpcasting(RealDate.now, "the clock");
  Math.random = unlessUpcasting(Math.random, "random numbers");
  globalThis.Date = new Proxy(RealDate, {
    construct: (_, given, type) => Reflect.construct(RealDate, given.length ? given : [RealDate.now()], type),
  });
}

export async function serve({ upcast = (event) => event, steps = {}, projections = {} }) {
  console.log = console.info = console.debug = console.error; // standard output is for the answers
  forbidClockAndChance();

  function upcasting(step, ...given) {
    isUpcasting = true;
    try {
      return step(...given);
    } finally {
      isUpcasting = false;
    }
  }

  async function upcastAll(events) {
    const results = [];
    for (const event of events) {
      const result = upcasting(upcast, event);
      results.push([result instanceof Promise ? await result : result].flat());
    }
    return results;
  }

  async function fold(name, state, events) {
    const { initial, evolve } = named(projections, name, "projection");
    let folded = state === null ? initial() : stateFromJson(state);
    // In production, too, every event passes the upcaster, which may turn text into a Date.
    for (const event of (await upcastAll(events)).flat()) {
      folded = evolve(folded, event);
      if (folded instanceof Promise) folded = await folded;
    }
    return folded === null ? { $null: true } : stateAsJson(folded);
  }

  async function answer(request) {
    if (request.upcast) return { results: storable(await upcastAll(request.upcast)) };
    if (request.projection) return { state: await fold(request.projection, request.state, request.events) };
    if (!request.step) return {}; // the greeting
    const result = await upcasting(named(steps, request.step, "step"), ...request.payloads);
    return { result: storable(result ?? null) };
  }

  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const reply = await answer(request).catch((error) => ({ error: String(error) }));
    process.stdout.write(JSON.stringify({ id: request.id, ...reply }) + "\n");
  }
}

function named(offered, name, what) {
  if (!Object.hasOwn(offered, name)) throw new Error(`serve was given no ${what} named ${name}`);
  return offered[name];
}

function isPlain(object) {
  const prototype = Object.getPrototypeOf(object);
  return prototype === Object.prototype || prototype === null;
}

function kindOf(value) {
  if (typeof value === "object") return value.constructor?.name;
  return typeof value === "bigint" || typeof value === "function" || typeof value === "symbol" ? typeof value : value;
}

// JSON.stringify would write a Map as {} and NaN as null, without a word.
function storable(value) {
  if (value === null || typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) return value;
  if (Array.isArray(value)) {
    for (const item of value) storable(item);
  } else if (typeof value === "object" && isPlain(value)) {
    for (const key in value) if (value[key] !== undefined) storable(value[key]);
  } else if (typeof value?.toJSON !== "function" || value.toJSON() === null) {
    throw new TypeError(`the result holds ${kindOf(value)}, which JSON cannot store`);
  } else {
    storable(value.toJSON());
  }
  return value;
}

// What JSON lacks travels as an object with one of these keys.
const FROM_JSON = {
  $Map: (entries) => new Map(stateFromJson(entries)),
  $Set: (members) => new Set(stateFromJson(members)),
  $Date: (time) => new Date(time ?? NaN),
  $bigint: BigInt,
  $number: Number,
  $undefined: () => undefined,
  $null: () => null,
  $object: (entries) => Object.fromEntries(stateFromJson(entries)),
};

function tagOf(object) {
  const keys = Object.keys(object);
  return keys.length === 1 && Object.hasOwn(FROM_JSON, keys[0]) ? keys[0] : undefined;
}

// Returns a state as wb sees it. Write an oracle's states with this too.
export function stateAsJson(value) {
  if (value === null || typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) return value;
  if (value === undefined) return { $undefined: true };
  if (typeof value === "number") return { $number: String(value) };
  if (typeof value === "bigint") return { $bigint: String(value) };
  if (value.constructor === Array) return Array.from(value, stateAsJson);
  if (value.constructor === Map) return { $Map: Array.from(value, stateAsJson) };
  if (value.constructor === Set) return { $Set: Array.from(value, stateAsJson) };
  if (value.constructor === RealDate) return { $Date: value.toJSON() };
  if (typeof value !== "object" || !isPlain(value)) {
    throw new TypeError(`the state holds ${kindOf(value)}, which cannot be compared: use a plain object`);
  }
  const fields = Object.entries(value).filter(([, inner]) => inner !== undefined);
  const object = Object.fromEntries(fields.map(([key, inner]) => [key, stateAsJson(inner)]));
  return tagOf(object) ? { $object: Object.entries(object) } : object;
}

function stateFromJson(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map(stateFromJson);
  const tag = tagOf(value);
  if (tag) return FROM_JSON[tag](value[tag]);
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, stateFromJson(inner)]));
}
