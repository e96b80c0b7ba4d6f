package main

//go:wasmimport extism:host/env config_get
func configGet(key uint64) uint64

//go:wasmimport extism:host/env var_get
func varGet(key uint64) uint64

//go:wasmimport extism:host/env var_set
func varSet(key, value uint64)

//go:wasmimport extism:host/env http_request
func httpRequest(request, body uint64) uint64

//go:wasmimport extism:host/env http_status_code
func httpStatus() int32

//go:wasmimport extism:host/env http_headers
func httpHeaders() uint64

//go:wasmimport extism:host/env log_warn
func logWarn(text uint64)

//go:wasmimport extism:host/user create_elicitation
func createElicitation(params uint64) uint64

//go:wasmimport extism:host/user create_message
func createMessage(params uint64) uint64

//go:wasmimport extism:host/user list_roots
func listRoots() uint64

//go:wasmimport extism:host/user get_keyring_secret
func keyringSecret(entry uint64) uint64

//go:wasmimport extism:host/user get_access_token
func accessToken(credentials uint64) uint64

//go:wasmimport extism:host/user notify_logging_message
func notifyLog(params uint64)

//go:wasmimport extism:host/user notify_progress
func notifyProgress(params uint64)

//go:wasmimport extism:host/user notify_tool_list_changed
func notifyToolsChanged()
