// An Emmett application. Its second generation upcasts old events on reading; its third knows only new ones.
const [location, generation, action] = process.argv.slice(2);
const onPostgres = location.includes("://");
const library = await import(`@event-driven-io/emmett-${onPostgres ? "postgresql" : "sqlite"}`);
const store = onPostgres
  ? library.getPostgreSQLEventStore(location)
  : library.getSQLiteEventStore({ fileName: location });

function upcast({ type, data }) {
  if (type === "BundleAdded") return data.cents.map((cents) => ({ type: "ItemAdded", data: { cents } }));
  return [{ type, data: "price" in data ? { cents: Math.round(data.price * 100) } : data }];
}

async function totals() {
  const found = {};
  for (const stream of process.env.CARTS?.split(",") ?? ["cart-1", "cart-2"]) {
    const old = [{ type: "ItemAdded", data: { price: 0.29 } }, { type: "BundleAdded", data: { cents: [10, 20] } }];
    const added = { open: old, append: [{ type: "ItemAdded", data: { cents: 100 } }], load: [] }[action];
    const { currentStreamVersion } = await store.readStream(stream);
    if (added.length) await store.appendToStream(stream, added, { expectedStreamVersion: currentStreamVersion });
    const { events } = await store.readStream(stream);
    if (new Set(events.map((event) => event.metadata.messageId)).size < events.length) throw new Error("an id repeats");
    found[stream] = (generation === "3" ? events : events.flatMap(upcast)).reduce((sum, it) => sum + it.data.cents, 0);
  }
  return found;
}

// The cents of the events that a processor has yet to see, up to the given global position.
async function follow(end) {
  const seen = [];
  const consumer = store.consumer();
  consumer[onPostgres ? "reactor" : "processor"]({
    processorId: "totals",
    startFrom: onPostgres ? undefined : "CURRENT",
    stopAfter: (event) => event.metadata.globalPosition >= end,
    eachMessage: (event) => void seen.push(...upcast(event).map((it) => it.data.cents)),
  });
  await consumer.start();
  await consumer.close();
  return seen;
}

console.log(JSON.stringify(action === "follow" ? await follow(BigInt(process.argv[5])) : await totals()));
process.exit(0);
