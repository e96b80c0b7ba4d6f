// The source of plugin.wasm. It uses every operation, status and host call of meshlite_v1, and no kit or C library.
typedef unsigned u32;
typedef unsigned long long u64;
typedef int host_call(const void *request, u32 len);

#define IMPORT(name) __attribute__((import_module("meshlite_v1"), import_name(#name)))
IMPORT(read) void host_read(void *to);
IMPORT(write) void host_write(const void *from, u32 len);
#define HOST(name) IMPORT(name) host_call host_##name;
HOST(state_get) HOST(state_put) HOST(state_delete) HOST(state_scan) HOST(state_commit)
HOST(cache_get) HOST(cache_put) HOST(cache_delete) HOST(config) HOST(secret) HOST(http)
HOST(tools_list) HOST(tools_call) HOST(caller) HOST(progress) HOST(log) HOST(ask_user) HOST(ask_model) HOST(ask)

enum { DESCRIBE, TOOL, REQUEST };
enum { TEXT, STRUCTURED, RESULT, FAILURE, ERROR };
#define JSON(...) #__VA_ARGS__

typedef struct {
  u32 len;
  char data[8192];
} buffer;

typedef struct {
  const char *data;
  u32 len;
} bytes;

static buffer input, request, reply, output;

static void append(buffer *to, bytes b) {
  for (u32 i = 0; i < b.len; i++) to->data[to->len++] = b.data[i];
}

static bytes str(const char *text) {
  u32 len = 0;
  while (text[len]) len++;
  return (bytes){text, len};
}

#define U64(n) ((bytes){(char *)&(u64){n}, 8})
#define F64(x) ((bytes){(char *)&(double){x}, 8})

static void add_field(buffer *to, bytes b) {
  append(to, (bytes){(char *)&b.len, 4});
  append(to, b);
}

// field returns a message's nth field, whose data is null if there is none.
static bytes field(const buffer *message, u32 n) {
  for (u32 at = 0, len; at < message->len; at += 4 + len) {
    __builtin_memcpy(&len, message->data + at, 4);
    if (n-- == 0) return (bytes){message->data + at + 4, len};
  }
  return (bytes){0};
}

static int is(bytes b, const char *text) {
  for (u32 i = 0; i < b.len; i++) {
    if (b.data[i] != text[i]) return 0;
  }
  return !text[b.len];
}

// use makes a host call, and adds a line to the output: its name, "!" if it failed, and the
// fields of its reply. Bytes that are not printable are written as \xx.
static void use(const char *name, host_call *call, const bytes *fields) {
  for (request.len = 0; fields->data; fields++) add_field(&request, *fields);
  int n = call(request.data, request.len);
  reply.len = n < 0 ? -n : n;
  host_read(reply.data);
  append(&output, str(name));
  if (n < 0) append(&output, str("!"));
  bytes f;
  for (u32 i = 0; (f = field(&reply, i)).data; i++) {
    append(&output, str("|"));
    for (const unsigned char *c = (void *)f.data; f.len--; c++) {
      char escaped[] = {'\\', "0123456789abcdef"[*c >> 4], "0123456789abcdef"[*c & 15]};
      append(&output, *c < ' ' || *c > '~' ? (bytes){escaped, 3} : (bytes){(char *)c, 1});
    }
  }
  append(&output, str("\n"));
}

#define USE(name, ...) use(#name, host_##name, (bytes[]){__VA_ARGS__ __VA_OPT__(,) {0}})

static void tour(void) {
  USE(state_put, str("a/1"), str("one"));
  USE(state_put, str("a/2"), str("two"));
  USE(state_put, str("a/3"), str("three"));
  USE(state_delete, str("a/2"));
  USE(state_get, str("a/2"));
  USE(state_scan, str("a/"), str("a/1"), U64(5));
  USE(state_commit);
  USE(cache_put, str("key"), str("value"), U64(3600000));
  USE(cache_get, str("key"));
  USE(cache_delete, str("key"));
  USE(cache_get, str("key"));
  USE(secret, str("key"));
  USE(config, str("url"));
  static buffer headers;
  headers.len = 0;
  add_field(&headers, str("X-Name"));
  add_field(&headers, str("Ada"));
  USE(http, str("PUT"), field(&reply, 0), str("body"), (bytes){headers.data, headers.len});
  USE(http, str(""), str("http://ungranted.invalid/"), str(""));
  USE(tools_list);
  USE(tools_call, str("math/add"), str(JSON({"a":2,"b":3})));
  USE(caller);
  USE(progress, F64(1), F64(2), str("half"));
  USE(log, str("warning"), str("logged by the plugin"));
  USE(ask_user, str("Name?"));
  USE(ask_model, str("Hi"), str("Be brief"), U64(7));
  USE(ask, str("roots/list"), str("{}"));
}

static int end(int status, bytes with) {
  host_write(with.data, with.len);
  return status;
}

#define NAMED(n) "{\"name\":\"" #n "\",\"inputSchema\":{\"type\":\"object\"}}"
static const char manifest[] =
    "{\"tools\":[" NAMED(tour) "," NAMED(recall) "," NAMED(keep) "," NAMED(result) "," NAMED(fail) "," NAMED(refuse) "],"
    JSON("prompts":[{"name":"brief"}],"instructions":"Take the tour.","needs":{"hosts":["api.example.com"]}) "}";

__attribute__((export_name("call"))) int call(int op, u32 len) {
  input.len = len, output.len = 0;
  host_read(input.data);
  if (op == DESCRIBE) return end(RESULT, str(manifest));
  bytes name = field(&input, 0), arguments = field(&input, 1);
  if (op == REQUEST && is(name, "prompts/get") && is(field(&input, 1), "brief")) {
    return end(RESULT, str(JSON({"messages":[{"role":"user","content":{"type":"text","text":"Be brief"}}]})));
  }
  if (op != TOOL) return end(FAILURE, str("unknown operation"));
  if (is(name, "tour")) {
    tour();
    return end(TEXT, (bytes){output.data, output.len});
  }
  if (is(name, "recall")) {
    USE(state_get, str("kept"));
    return end(TEXT, (bytes){output.data, output.len});
  }

  // The others store their arguments, and differ in their status.
  USE(state_put, str("kept"), arguments);
  if (is(name, "keep")) return end(STRUCTURED, arguments);
  if (is(name, "result")) return end(RESULT, str(JSON({"content":[{"type":"text","text":"whole"}]})));
  if (is(name, "fail")) return end(FAILURE, str("changed my mind"));
  output.len = 0;
  add_field(&output, str("conflict"));
  add_field(&output, str("not now"));
  return end(ERROR, (bytes){output.data, output.len});
}
