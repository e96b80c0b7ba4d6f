package plugins

// These are the functions behind Node's `process` and `fs`, in plugins/js/node.

import (
	"maps"
	"slices"

	"github.com/tetratelabs/wazero/sys"

	"github.com/meshlite/meshlite/plugins/internal/jsfiles"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
)

// command gives a server its arguments and environment. A server has no snapshot, and any other
// guest learns nothing here, so the function counts as pure.
func (d *jsDriver) command(quickjs.Value) (quickjs.Value, error) {
	if d.stdin == nil {
		return quickjs.Value{}, nil
	}
	spec := &d.instance.plugin.spec
	args := quickjs.List()
	for _, arg := range spec.Args {
		args.List = append(args.List, quickjs.String(arg))
	}
	environment := serverEnvironment(spec)
	variables := quickjs.List()
	for _, name := range slices.Sorted(maps.Keys(environment)) {
		variables.List = append(variables.List, quickjs.List(quickjs.String(name), quickjs.String(environment[name])))
	}
	return quickjs.List(args, variables), nil
}

// exit stops the guest as WASI's proc_exit does.
func (*jsDriver) exit(arguments quickjs.Value) (quickjs.Value, error) {
	panic(sys.NewExitError(uint32(uint8(int64(arguments.At(0).Number)))))
}

func (d *jsDriver) file(arguments quickjs.Value) (quickjs.Value, error) {
	inst := d.instance
	if inst.jsFiles == nil {
		inst.jsFiles = &jsfiles.Table{Folders: inst.folders, NoFolder: "the path is in no folder of the plugin's allow.paths"}
		if inst.run != nil {
			inst.jsFiles.NoFolder = "a durable tool has no folders"
		}
	}
	inst.turn.Release()
	return inst.jsFiles.Serve(arguments)
}
