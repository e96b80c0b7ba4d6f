package plugins

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/tool"
)

// A version is one of a plugin's modules, running. Each reload makes a new one.
type version struct {
	module *module
	serve  tool.Handler

	// inUse is read-locked by each running call. When the version is replaced it is
	// locked for good, which waits for those calls and turns new ones away.
	inUse sync.RWMutex

	firstCatalogue *tool.Catalogue
	marks          map[string]toolmarks.Marks // of its tools
	catalogues     latestCatalogue            // the later ones

	cancel context.CancelFunc
	done   chan struct{}
	err    error // why it ended; set before done closes
}

// startVersion loads the plugin's module, and runs it until runCtx ends. It waits, within
// startCtx, until the module has published a catalogue.
func (p *Plugin) startVersion(runCtx, startCtx context.Context) (*version, error) {
	mod, err := p.loadModule(startCtx)
	if err != nil {
		return nil, err
	}
	started, err := p.startModule(runCtx, startCtx, mod)
	mod.files.Release()
	if err != nil && mod.fetch != nil {
		p.host.discardUnlessListed(mod)
	}
	return started, err
}

func (p *Plugin) startModule(runCtx, startCtx context.Context, mod *module) (*version, error) {
	mod.group = p.spec.Group
	source, err := p.newSource(startCtx, mod)
	if err != nil {
		return nil, err
	}
	started := runVersion(runCtx, mod, source)
	started.firstCatalogue, err = started.awaitCatalogue(startCtx)
	if err != nil {
		started.stop()
		return nil, err
	}
	started.marks = toolmarks.ByName(started.firstCatalogue)
	return started, nil
}

// newSource returns an [instancePool] or an [mcpServer]. It compiles the module only if no
// description is stored for it.
func (p *Plugin) newSource(ctx context.Context, mod *module) (tool.Source, error) {
	if stored, found := p.storedDescription(mod); found {
		return newInstancePool(p, mod, stored), nil
	}
	code := p.host.holdCode(mod)
	defer code.release()
	if err := code.wait(ctx); err != nil {
		return nil, err
	}
	if code.isMCPServer() {
		return newMCPServer(p, mod)
	}
	pool := newInstancePool(p, mod, description{SingleInstance: code.abi.singleInstance()})
	described, err := pool.describe(ctx)
	if err != nil {
		pool.close()
		return nil, err
	}
	pool.description.Catalogue = described.catalogue()
	p.storeDescription(mod, pool.description)
	return pool, nil
}

// runVersion runs a module's source in the background, and keeps the module on disk meanwhile.
func runVersion(ctx context.Context, mod *module, source tool.Source) *version {
	ctx, cancel := context.WithCancel(ctx)
	v := &version{
		module:     mod,
		serve:      source.Call,
		catalogues: newLatestCatalogue(),
		cancel:     cancel,
		done:       make(chan struct{}),
	}
	files := mod.files.Hold()
	go func() {
		defer close(v.done)
		defer files.Release()
		err := source.Run(ctx, v.catalogues.replace)
		v.err = cmp.Or(err, context.Cause(ctx), errors.New("the plugin stopped"))
	}()
	return v
}

func (v *version) awaitCatalogue(ctx context.Context) (*tool.Catalogue, error) {
	select {
	case catalogue := <-v.catalogues:
		return catalogue, nil
	case <-v.done:
		return nil, v.err
	case <-ctx.Done():
		return nil, tool.Interrupted(ctx, tool.NotRun)
	}
}

func (v *version) stop() {
	v.cancel()
	<-v.done
}

func (v *version) ended() bool {
	select {
	case <-v.done:
		return true
	default:
		return false
	}
}

// A latestCatalogue passes on catalogues without waiting: a new one replaces one not yet taken.
type latestCatalogue chan *tool.Catalogue

func newLatestCatalogue() latestCatalogue { return make(latestCatalogue, 1) }

func (l latestCatalogue) replace(catalogue *tool.Catalogue) {
	for {
		select {
		case l <- catalogue:
			return
		case <-l:
		}
	}
}

// A description is what an [instancePool] must know before its module is compiled. It is stored
// in the disk cache, so that a later start lists the tools without compiling.
type description struct {
	Catalogue      *tool.Catalogue `json:"catalogue"`
	SingleInstance bool            `json:"single,omitempty"`
}

// descriptionFile returns the name of the description's file. The name depends on the settings that
// could change the guest's manifest, or keep it from starting.
func (p *Plugin) descriptionFile() string {
	settings, _ := json.Marshal([]any{p.spec.Config, p.spec.Memory, p.spec.Allow.Paths}) // Strings and numbers always encode.
	return "listing-" + digestOf(settings) + ".json"
}

func (p *Plugin) storedDescription(mod *module) (stored description, found bool) {
	files, err := p.host.disk.Hold(listingEntryPrefix + mod.digest)
	if err != nil {
		return description{}, false
	}
	defer files.Release()
	data, err := files.Read(p.descriptionFile())
	if err != nil {
		return description{}, false
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return description{}, false
	}
	return stored, stored.Catalogue != nil
}

// storeDescription ignores a failure, which only makes the next start slower.
func (p *Plugin) storeDescription(mod *module, d description) {
	files, err := p.host.disk.Hold(listingEntryPrefix + mod.digest)
	if err != nil {
		return
	}
	defer files.Release()
	if data, err := rawjson.Marshal(d); err == nil {
		_ = files.Write(p.descriptionFile(), data)
	}
}
