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
        parts-know-only-the-vocabulary:
          files: ["${config-path}/{mux,store,plugins}/**.go", "!$test", "!**/testdata/**"]
          deny:
            - {pkg: github.com/meshlite/meshlite/runtime, desc: "declare a small interface, and let runtime fill it"}
            - {pkg: github.com/meshlite/meshlite/internal, desc: a part imports only tool and its own packages}
        only-runtime-joins-the-link:
          files: ["${config-path}/{store,plugins}/**.go", "!$test"]
          deny: [{pkg: github.com/meshlite/meshlite/mux, desc: a part imports only tool and its own packages}]
        only-runtime-joins-the-store:
          files: ["${config-path}/{mux,plugins}/**.go", "!$test"]
          deny: [{pkg: github.com/meshlite/meshlite/store, desc: a part imports only tool and its own packages}]
        only-runtime-joins-the-plugins:
          files: ["${config-path}/{mux,store}/**.go", "!$test"]
          deny: [{pkg: github.com/meshlite/meshlite/plugins, desc: a part imports only tool and its own packages}]
        the-library-stays-small:
          files: ["${config-path}/runtime/**.go", "!$test"]
          deny:
            - {pkg: github.com/meshlite/meshlite/store/etcd, desc: the program supplies it through Config}
            - {pkg: github.com/meshlite/meshlite/plugins/oci, desc: the program supplies it through Config}
            - {pkg: github.com/spf13, desc: it belongs to the command}
            - {pkg: github.com/prometheus, desc: it belongs to the command}
            - {pkg: go.opentelemetry.io/otel/sdk, desc: it belongs to the command}
            - {pkg: os/signal, desc: signals are the program's}
        examples-use-the-public-api:
          files: ["${config-path}/examples/**.go", "!$test"]
          deny: [{pkg: github.com/meshlite/meshlite/internal, desc: a user could not import it}]
        test-helpers-stay-in-tests:
          files: ["!$test", "!${config-path}/internal/*test*/**", "!${config-path}/bench/**"]
          deny: [{pkg: testing, desc: product code does not import it}]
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
