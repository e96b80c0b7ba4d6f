package runtime

import "github.com/meshlite/meshlite/plugins"

// JS says how a node runs JavaScript and TypeScript. With the zero value it runs only modules
// that "meshlite plugin build" has made.
type JS struct {
	// Engine is the file quickjs.wasm of the npm package quickjs-wasi. Empty means the one beside
	// the program, or in the user's cache, or else that npm fetches it once.
	Engine string `json:"engine,omitempty" config:"path"`

	// Bundler lets the node load plugins from their sources, and run scripts. Set it to NewBundler
	// of package plugins/js. It is given Engine.
	Bundler func(engine string) *plugins.Bundler `json:"-"`
}

// newBundler returns nil if the program has not asked for one.
func (j JS) newBundler() *plugins.Bundler {
	if j.Bundler == nil {
		return nil
	}
	return j.Bundler(j.Engine)
}
