// Package plugins is for programs that make or examine meshlite plugins: it builds one from
// Go source, holds the guest kits, and says what an inspection reports.
//
// To write a plugin, see [github.com/meshlite/meshlite/plugins/sdk]. To run or inspect one,
// see Node.AddPlugin and Node.InspectPlugin in [github.com/meshlite/meshlite/runtime].
package plugins
