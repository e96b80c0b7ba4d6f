// What the API sends for tools, calls and the journal. A schema, and a question's params, are JSON as text.

interface Tool { address: string; description?: string; inputSchema: string; outputSchema?: string; durable?: boolean }

interface Block {
  kind: "text" | "image" | "audio" | "video" | "file" | "link" | "visit" | "unknown";
  uri?: string; name?: string; description?: string; mimeType?: string; text?: string; data?: string; size?: number; problem?: string;
}

interface Outcome { failed: boolean; text: string; json: string; content?: Block[]; omitted?: number; structured?: string }

interface Question { method: string; params: string }

interface CallState {
  running: true;
  progress?: { done: number; total: number; message: string };
  questions?: (Question & { id: string })[];
}

interface HeldTool {
  source: string; name: string; digest: string; address: string; new: boolean;
  changes: { path: string; old: string; new: string }[];
}

interface CallRecord {
  sequence: number; time: string; duration: number; caller: string; address: string; status: string;
  requestBytes: number; resultBytes: number; attempts: number; outcome?: string; error?: string;
  onBehalfOf?: string; tenant?: string; rpcCode?: number; inputTokens?: number; outputTokens?: number;
  traceId?: string; arguments?: string; result?: string;
}

interface AuditEvent { time: string; kind: string; subject?: string; caller?: string; tenant?: string; detail?: string }

interface TokenUse { model?: string; caller?: string; tenant?: string; calls: number; input: number; output: number }

interface TokenReport { total: TokenUse; byModel: TokenUse[]; byCaller: TokenUse[]; omitted: number; partial: boolean }
