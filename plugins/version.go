package plugins

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/meshlite/meshlite/tool"
)

// A version is one of a plugin's modules, running.
type version struct {
	digest string
	serve  tool.Handler

	// calls is read-locked by each running call, and locked for good to retire the version.
	calls sync.RWMutex

	first      *tool.Catalogue
	catalogues latest // the later ones

	cancel context.CancelFunc
	done   chan struct{}
	err    error // why it ended
}

// start loads the plugin's module and runs it until life ends. It waits, within ctx, until
// the module has published a catalogue.
func (p *Plugin) start(life, ctx context.Context) (*version, error) {
	m, err := p.load(ctx)
	if err != nil {
		return nil, err
	}
	defer m.files.Release()
	source, err := p.sourceFor(ctx, m)
	if err != nil {
		return nil, err
	}
	v := runVersion(life, m, source)
	if v.first, err = v.awaitCatalogue(ctx); err != nil {
		v.stop()
		return nil, err
	}
	return v, nil
}

func runVersion(ctx context.Context, m *module, source tool.Source) *version {
	ctx, cancel := context.WithCancel(ctx)
	v := &version{digest: m.digest, serve: source.Call, catalogues: newLatest(), cancel: cancel, done: make(chan struct{})}
	files := m.files.Hold()
	go func() {
		defer close(v.done)
		defer files.Release()
		v.err = cmp.Or(source.Run(ctx, v.catalogues.offer), context.Cause(ctx), errors.New("the plugin stopped"))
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

// A latest passes on catalogues without waiting: a new one replaces one not yet taken.
type latest chan *tool.Catalogue

func newLatest() latest { return make(latest, 1) }

func (l latest) offer(catalogue *tool.Catalogue) {
	for {
		select {
		case l <- catalogue:
			return
		case <-l:
		}
	}
}

func (v *version) stop() {
	v.cancel()
	<-v.done
}

// sourceFor compiles the module only if no listing is stored for it.
func (p *Plugin) sourceFor(ctx context.Context, m *module) (tool.Source, error) {
	source := &pool{plugin: p, module: m, changes: newLatest()}
	// A manifest may depend on the config, and starting may depend on the rest.
	settings, _ := json.Marshal([]any{p.spec.Config, p.spec.Memory, p.spec.Allow.Paths}) // strings and numbers always encode
	file := "listing-" + digestOf(settings) + ".json"
	if stored, err := m.files.Read(file); err == nil && json.Unmarshal(stored, &source.listing) == nil && source.Catalogue != nil {
		return source, nil
	}
	c := p.host.holdCode(m)
	defer c.release()
	if err := c.wait(ctx); err != nil {
		return nil, err
	}
	if c.kind == nil {
		return newServer(p, m)
	}
	source.Single = c.kind.single()
	described, err := source.describe(ctx)
	if err != nil {
		source.close()
		return nil, err
	}
	source.Catalogue = described.catalogue()
	var stored bytes.Buffer
	encoder := json.NewEncoder(&stored)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(source.listing) == nil {
		_ = m.files.Write(file, stored.Bytes()) // without it, the next start is only slower
	}
	return source, nil
}

// A runner is the state of one [Plugin.Run].
type runner struct {
	plugin    *Plugin
	publish   func(*tool.Catalogue)
	current   *version
	catalogue *tool.Catalogue
	retired   []*version
}

// adopt makes v serve new calls. The version before it stops when its calls have ended.
func (r *runner) adopt(v *version) {
	old := r.current
	r.current, r.catalogue = v, v.first
	r.plugin.current.Store(v)
	r.publish(r.catalogue)
	if old == nil {
		return
	}
	r.retired = append(slices.DeleteFunc(r.retired, (*version).ended), old)
	go func() {
		old.calls.Lock()
		old.cancel()
	}()
}

func (v *version) ended() bool {
	select {
	case <-v.done:
		return true
	default:
		return false
	}
}

func (r *runner) reload(life context.Context) {
	ctx, cancel := context.WithTimeout(life, reloadTime)
	defer cancel()
	switch next, err := r.plugin.start(life, ctx); {
	case life.Err() != nil && err != nil:
	case err != nil:
		r.plugin.log.Warn("plugin not reloaded; the old version goes on serving", "error", err)
		noted := *r.catalogue
		noted.Notes = append(slices.Clone(noted.Notes), "serving an older version, because the new one failed: "+err.Error())
		r.publish(&noted)
	case next.digest == r.current.digest:
		next.stop()
		r.publish(r.catalogue) // drops the note of an earlier failure
	default:
		r.adopt(next)
		r.plugin.log.Info("plugin reloaded", "sha256", next.digest)
	}
}

func (r *runner) stop() {
	r.plugin.current.Store(nil)
	for _, v := range append(r.retired, r.current) {
		v.stop()
	}
}
