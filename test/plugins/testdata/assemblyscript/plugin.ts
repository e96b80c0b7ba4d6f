// A hyper-mcp plugin that is built with one of Extism's own kits.
import { Config, Host, LogLevel, Var } from "@extism/as-pdk";

// The compiler imports this from the host unless it is told to use one of ours.
function trap(message: string | null, file: string | null, line: u32, column: u32): void {
  unreachable();
}

export function list_tools(): i32 {
  Host.outputString('{"tools":[{"name":"count","inputSchema":{"type":"object"}}]}');
  return 0;
}

export function call_tool(): i32 {
  const before: string | null = Var.getString("marks");
  const marks: string = (before === null ? "" : before) + Config.get("mark")!;
  Var.set("marks", Uint8Array.wrap(String.UTF8.encode(marks)));
  Host.log(LogLevel.Info, "counted");
  Host.outputString(`{"content":[{"type":"text","text":"${marks}"}],"structuredContent":${Host.inputString()}}`);
  return 0;
}
