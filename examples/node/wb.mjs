// The program's side of wb's protocol. Copy this file beside your steps and projections.
import { createInterface } from "node:readline";

export async function serve({ steps = {}, projections = {} }) {
  const answer = async ({ step, payloads, projection, state, events }) => {
    if (step) return { result: (await steps[step](...payloads)) ?? null };
    if (!projection) return {}; // the greeting
    const { initial, evolve } = projections[projection];
    return { state: events.reduce((before, event) => evolve(before, event), state ?? initial()) ?? null };
  };
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const reply = await answer(request).catch((error) => ({ error: String(error) }));
    process.stdout.write(JSON.stringify({ id: request.id, ...reply }) + "\n");
  }
}
