// The types of wb.mjs. `wb init` writes this file.

export type StoredEvent = {
  stream_id: string;
  type: string;
  version: number | string;
  data: any;
  metadata: any;
  sequence: number | null;
  position: number | null;
  recorded_at: string | null;
};

type Upcasted = { type: string; data: unknown; metadata?: unknown };

export function serve(offered: {
  upcast?: (event: any) => Upcasted | Upcasted[] | Promise<Upcasted | Upcasted[]>;
  steps?: Record<string, (...payloads: any[]) => unknown>;
  projections?: Record<string, { initial: () => unknown; evolve: (state: any, event: any) => unknown }>;
}): Promise<void>;

export function stateAsJson(state: unknown): unknown;
