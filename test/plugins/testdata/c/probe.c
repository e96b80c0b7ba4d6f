// Uses all of the C kit, and reports what it saw as ../rust does.
#include "meshlite.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define S ml_cstr
#define TRY(call) \
  if (!(call)) return ml_pass_error()

static ml_status echo(ml_json args) {
  ml_str text;
  int64_t whole;
  double real;
  if (!ml_json_string(ml_json_get(args, "text"), &text)) return ml_fail("\"text\" must be a string");
  if (!ml_json_integer(ml_json_get(args, "whole"), &whole)) return ml_fail("\"whole\" must be an integer");
  if (!ml_json_number(ml_json_get(args, "real"), &real)) return ml_fail("\"real\" must be a number");
  int set = 0;
  bool flag;
  for (ml_json flags = ml_json_get(args, "flags"), item = {0}; ml_json_next(flags, &item);) {
    set += ml_json_bool(item, &flag) && flag;
  }
  const char *quoted = ml_json_quote(text).data;
  return ml_structured(ml_format("{\"text\":%s,\"whole\":%" PRId64 ",\"real\":%.17g,\"set\":%d}", quoted, whole, real, set));
}

static ml_status raw(ml_json args) { return ml_result((ml_str){args.data, args.len}); }

static const char *text(ml_str value) { return value.data ? ml_format("<%s>", value.data).data : "absent"; }

static ml_status state(ml_json args) {
  const char *entries[][2] = {{"a/1", "one"}, {"a/2", "two"}, {"a/3", ""}, {"a/4", "four"}, {"b", "other"}};
  for (int i = 0; i < 5; i++) TRY(ml_state_put(S(entries[i][0]), S(entries[i][1])));
  TRY(ml_state_delete(S("a/2")) && ml_state_commit());
  TRY(ml_cache_put(S("kept"), S("here"), 3600000) && ml_cache_put(S("gone"), S("here"), 0) && ml_cache_delete(S("gone")));
  ml_str v[5];
  TRY(ml_state_get(S("a/2"), &v[0]) && ml_state_get(S("a/3"), &v[1]) && ml_state_get(S("undone"), &v[2]));
  TRY(ml_cache_get(S("kept"), &v[3]) && ml_cache_get(S("gone"), &v[4]));
  ml_str seen = ml_format("%s %s %s %s %s", text(v[0]), text(v[1]), text(v[2]), text(v[3]), text(v[4]));
  ml_pairs page;
  TRY(ml_state_scan(S("a/"), S("a/1"), 5, &page));
  for (size_t i = 0; i < page.count; i++) {
    seen = ml_format("%s %s=%s", seen.data, page.items[i].key.data, text(page.items[i].value));
  }
  return ml_text(seen);
}

static ml_status undo(ml_json args) {
  TRY(ml_state_put(S("undone"), S("1")));
  return ml_fail("changed my mind");
}

static ml_status reach(ml_json args) {
  ml_pair header = {S("X-Key")};
  TRY(ml_secret("key", &header.value));
  ml_response response;
  TRY(ml_http((ml_request){"PUT", ml_config("url").data, {&header, 1}, S("body")}, &response));
  header = response.headers.items[response.headers.count - 1];
  ml_pairs tools;
  ml_reply reply;
  TRY(ml_tools(&tools) && ml_call_tool(tools.items[0].key.data, S(ML_JSON({"a": 2, "b": 3})), &reply));
  int64_t sum = 0;
  ml_json_integer(ml_json_get(reply.structured, "sum"), &sum);
  ml_caller caller = ml_who_called();
  ml_progress(1, 2, "half");
  ml_log("warning", S("logged by the probe"));
  return ml_text(ml_format("%d %s %s=%s %s=%" PRId64 " %s %s %s", response.status, response.body.data, header.key.data,
                           header.value.data, tools.items[0].key.data, sum, caller.identity.data, caller.groups[0].data,
                           caller.milliseconds_left ? "true" : "false"));
}

static ml_status ask(ml_json args) {
  ml_str user, model;
  ml_json result;
  TRY(ml_ask_user("Name?", &user) && ml_ask_model("Hi", "Be brief", 7, &model) && ml_ask("roots/list", S("{}"), &result));
  ml_json roots = ml_json_get(result, "roots");
  return ml_text(ml_format("%s %s %.*s", user.data, model.data, (int)roots.len, roots.data));
}

static ml_status crash(ml_json args) {
  fputs("last words\n", stderr);
  abort();
}

static ml_status refused(ml_json args) { return ml_text(S(!ml_state_commit() && ml_last_error().not_run ? "true" : "false")); }

static ml_status brief(ml_json args) {
  ml_str topic;
  if (!ml_json_string(ml_json_get(args, "topic"), &topic)) return ml_fail("\"topic\" must be a string");
  return ml_text(ml_format("Explain %s", topic.data));
}

static ml_status about(void) { return ml_text(S("A probe")); }

static const ml_prompt prompts[] = {{"brief", .arguments = ML_JSON([{"name": "topic"}]), .run = brief}, {0}};
static const ml_resource resources[] = {{"probe://about", "about", .run = about}, {0}};

static const ml_tool tools[] = {
    {"echo", "Say \"it\" back", .run = echo},
    {"raw", .run = raw},
    {"state", .run = state},
    {"undo", .run = undo},
    {"reach", .run = reach},
    {"ask", .run = ask},
    {"refused", .run = refused},
    {"crash", .run = crash},
    {0},
};

const ml_plugin ml_this_plugin = {tools, "Probe it", ML_JSON({"hosts": ["api.example.com"]}), prompts, resources};
