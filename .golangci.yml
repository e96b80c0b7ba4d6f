version: "2"
run:
  build-tags: [outside]
  allow-parallel-runners: true
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    depguard:
      rules:
        standard-library-only:
          files: ["${config-path}/tool/*.go", "${config-path}/plugins/sdk/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
          deny:
            - {pkg: net/http, desc: it triples the size of a guest}
        # Imports run down: cmd, runtime, the three engines, internal, tool. Each rule names all of ours
        # that a layer may import, and holds for its tests too.
        tool:
          files: ["${config-path}/tool/**.go"]
          list-mode: lax
          allow:
            - github.com/meshlite/meshlite/internal/testkit$
            - github.com/meshlite/meshlite/tool$
          deny: &ours [{pkg: github.com/meshlite/meshlite/, desc: "imports run down; see the table of folders in docs/design.md"}]
        internal:
          # storekit is a helper for the tests of the store, and of all above it.
          files: ["${config-path}/internal/**.go", "!${config-path}/internal/storekit/**"]
          list-mode: lax
          allow:
            - github.com/meshlite/meshlite/internal/
            - github.com/meshlite/meshlite/tool$
          deny: *ours
        mux:
          files: ["${config-path}/mux/**.go"]
          list-mode: lax
          allow:
            - github.com/meshlite/meshlite/internal/
            - github.com/meshlite/meshlite/mux
            - github.com/meshlite/meshlite/tool$
          deny: *ours
        plugins:
          files: ["${config-path}/plugins/**.go"]
          list-mode: lax
          allow:
            - github.com/meshlite/meshlite/internal/
            - github.com/meshlite/meshlite/plugins
            - github.com/meshlite/meshlite/tool$
          deny: *ours
        store:
          files: ["${config-path}/store/**.go"]
          list-mode: lax
          allow:
            - github.com/meshlite/meshlite/internal/
            - github.com/meshlite/meshlite/store
            - github.com/meshlite/meshlite/tool$
          deny: *ours
        runtime:
          files: ["${config-path}/runtime/**.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/meshlite/meshlite/internal/
            - github.com/meshlite/meshlite/mux$
            - github.com/meshlite/meshlite/plugins$
            - github.com/meshlite/meshlite/runtime/internal/
            - github.com/meshlite/meshlite/store$
            - github.com/meshlite/meshlite/tool$
          deny: *ours
        the-library-stays-small:
          files:
            - ${config-path}/{internal,mux,plugins/internal,runtime,store/internal}/**.go
            - ${config-path}/{plugins,store}/*.go
            - "!${config-path}/internal/*test*/**"
            - "!${config-path}/internal/storekit/**"
            - "!$test"
          deny:
            - {pkg: go.etcd.io/etcd, desc: the program supplies store/etcd through Config}
            - {pkg: github.com/evanw/esbuild, desc: the program supplies plugins/js through Config}
            - {pkg: oras.land, desc: the program supplies plugins/oci through Config}
            - {pkg: github.com/spf13, desc: it belongs to the command}
            - {pkg: github.com/prometheus, desc: it belongs to the command}
            - {pkg: go.opentelemetry.io/otel/exporters, desc: it belongs to the command}
            - {pkg: go.opentelemetry.io/otel/sdk, desc: it belongs to the command}
            - {pkg: os/signal, desc: signals are the program's}
        examples-use-the-public-api:
          files: ["${config-path}/examples/**.go", "!$test"]
          deny: [{pkg: github.com/meshlite/meshlite/internal, desc: a user could not import it}]
        test-helpers-stay-in-tests:
          files:
            - "!$test"
            - "!${config-path}/{bench,store/storetest,test}/**"
            - "!${config-path}/internal/*test*/**"
            - "!${config-path}/internal/storekit/**"
            - "!${config-path}/plugins/sdk/run_fake.go" # It is for authors' tests, and is in no module.
          deny:
            - {pkg: testing, desc: product code does not import it}
            - {pkg: github.com/meshlite/meshlite/internal/testkit, desc: product code does not import it}
            - {pkg: github.com/meshlite/meshlite/internal/etcdtest, desc: product code does not import it}
            - {pkg: github.com/meshlite/meshlite/internal/storekit, desc: product code does not import it}
            - {pkg: github.com/meshlite/meshlite/store/storetest, desc: product code does not import it}
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB,*testing.B"}]
        - name: indent-error-flow
        - name: receiver-naming
        - name: var-naming
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
