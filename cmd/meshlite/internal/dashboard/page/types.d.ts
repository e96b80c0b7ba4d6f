// What the dashboard's API sends. Durations are in nanoseconds.

interface Source {
  name: string; node?: string; kind: string; state: string; error?: string; stderr?: string;
  notes?: string[]; restarts: number; inFlight: number; tools: number; pool?: boolean; held?: string[];
}

interface Peer { name: string; state: string; route?: string[]; private?: boolean; rtt?: number; tools: number; lastError?: string }

interface Metrics {
  latencyBounds: number[];
  sources: { calls: Record<string, number>; latency: number[]; time: number }[] | null;
}

interface State {
  status: { name: string; draining?: boolean; inFlight: number; tasks: number; sources: Source[] };
  peers: Peer[];
  metrics: Metrics;
}

/** A JSON Schema as a tool gave it, so any member may be anything. */
type Schema = Record<string, unknown>;

interface Task { id: string; address: string; caller: string; status: string; created: string }
