// Package plugins runs WASM modules as tool sources, in a sandbox that gives them
// nothing that they were not granted and cannot stall the process.
package plugins
