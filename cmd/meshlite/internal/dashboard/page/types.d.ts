// What the dashboard's API sends. Durations are in nanoseconds.

interface Source {
  name: string; node?: string; kind: string; state: string; since?: string; error?: string; errorAt?: string; stderr?: string;
  notes?: string[]; restarts: number; inFlight: number; tools: number; pool?: boolean; held?: string[];
}

interface Peer {
  name: string; state: string; since?: string; route?: string[]; enrolled?: boolean; replica?: boolean; private?: boolean;
  via?: string; rtt?: number; tools: number; lastError?: string; lastErrorAt?: string;
}

interface Schedule {
  name: string; when: string; call: string; as: string; lastTick?: string; nextTick: string; lastTask?: string;
  error?: string; skipped: number;
}

interface DurationBucket { min: number; calls: number; time: number }

interface Metrics {
  durations: DurationBucket[];
  sources: { calls: Record<string, number> }[] | null;
}

interface State {
  now: string;
  status: {
    name: string; started: string; draining?: boolean; storeError?: string; sharedStoreError?: string; inFlight: number; tasks: number;
    sources: Source[]; schedules?: Schedule[];
  };
  peers: Peer[];
  metrics: Metrics;
}

/** A JSON Schema as a tool gave it, so any member may be anything. */
type Schema = Record<string, unknown>;
