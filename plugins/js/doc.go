// Package js bundles JavaScript and TypeScript into modules for package plugins. A program that
// imports it links esbuild, and can serve source files as plugins and run scripts:
//
//	config.JS.Bundler = js.NewBundler
//
// A module is the engine, QuickJS-NG, with a bundle of the sources and their npm packages. It needs
// no Node, and a node runs one that has been built even without this package.
//
// The engine is the npm package quickjs-wasi, at one version. It is read from the path that
// [NewBundler] is given, or else from quickjs.wasm beside the program, or from the user's cache.
// Failing those, it is fetched into that cache with the user's npm.
package js
