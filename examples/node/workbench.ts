// All that `wb` needs of the application.
import { upcastRecordedMessage } from "@event-driven-io/emmett";
import { evolve, initialState, versioning } from "./src/carts.ts";
import { serve } from "./wb.mjs";

await serve({
  // Through Emmett's own call, which takes the upcaster's data and metadata, and never its type.
  upcast: (event) => upcastRecordedMessage(event, versioning),
  projections: { carts: { initial: initialState, evolve } },
});
