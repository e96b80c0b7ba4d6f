// Package js_test tests all that runs on the JavaScript engine: plugins, npm servers and scripts.
//
// The engine and the other npm packages are not in the repository, so the tests have the build
// tag "outside". .ci/js installs those packages and runs them.
package js_test
