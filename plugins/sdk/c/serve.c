// The module's one export, and the ways for a tool to end.
#include "internal.h"

#include <string.h>

ML_IMPORT(write) void ml_import_write(const void *ptr, size_t len);

enum { OP_DESCRIBE, OP_TOOL };

static ml_status end_with(ml_status status, ml_str output) {
  ml_import_write(output.data, output.len);
  return status;
}

ml_status ml_text(ml_str text) { return end_with(ML_TEXT, text); }

ml_status ml_structured(ml_str json) { return end_with(ML_STRUCTURED, json); }

ml_status ml_result(ml_str json) { return end_with(ML_RESULT, json); }

ml_status ml_fail(const char *format, ...) {
  va_list args;
  va_start(args, format);
  ml_str text = ml_vformat(format, args);
  va_end(args);
  return end_with(ML_FAILURE, text);
}

ml_status ml_pass_error(void) {
  ml_error error = ml_last_error();
  return end_with(ML_ERROR, ml_encode(ML_MESSAGE(error.code, error.message)));
}

static const char *quoted(const char *text) { return ml_json_quote(ml_cstr(text)).data; }

static const char *or_else(const char *json, const char *fallback) { return json ? json : fallback; }

static ml_status describe(const ml_plugin *plugin) {
  const char *tools = "";
  for (const ml_tool *tool = plugin->tools; tool->name; tool++) {
    tools = ml_format("%s%s{\"name\":%s,\"description\":%s,\"inputSchema\":%s,\"annotations\":%s}", tools,
                      *tools ? "," : "", quoted(tool->name), quoted(tool->description),
                      or_else(tool->schema, "{\"type\":\"object\"}"), or_else(tool->annotations, "{}"))
                .data;
  }
  return ml_result(ml_format("{\"tools\":[%s],\"instructions\":%s,\"needs\":%s}", tools, quoted(plugin->instructions),
                             or_else(plugin->needs, "{}")));
}

static ml_status run_tool(const ml_plugin *plugin, ml_message input) {
  const char *name = ml_field(input, 0).data;
  for (const ml_tool *tool = plugin->tools; tool->name; tool++) {
    if (strcmp(tool->name, name) == 0) return tool->run(ml_json_of(ml_field(input, 1)));
  }
  return ml_fail("this plugin has no tool \"%s\"", name);
}

__attribute__((export_name("call"))) ml_status ml_serve(uint32_t op, size_t len) {
  ml_status status;
  switch (op) {
  case OP_DESCRIBE:
    status = describe(&ml_this_plugin);
    break;
  case OP_TOOL:
    status = run_tool(&ml_this_plugin, ml_receive(len));
    break;
  default:
    status = ml_fail("unknown operation %u", op);
  }
  ml_clear_error();
  ml_free_all();
  return status;
}
