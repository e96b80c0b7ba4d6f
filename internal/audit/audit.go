// Package audit lets the command record in a node's journal what happens outside the node.
package audit

// ConfigFailed records that a configuration was refused before it reached node, which is a
// *runtime.Node. Package runtime sets it, since this one cannot import that.
var ConfigFailed func(node any, err error)
