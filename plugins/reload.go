package plugins

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/permanent"
	"github.com/meshlite/meshlite/tool"
)

// reloadTimeout bounds building and starting a new version.
const reloadTimeout = 5 * time.Minute

// reloadBackoff spaces out the tries of a new version that failed for a reason that may pass.
var reloadBackoff = backoff.Backoff{First: time.Second, Max: 5 * time.Minute, Jitter: true}

// Run loads the module, and serves calls until ctx ends or the module dies. It returns the
// reason, and may then be called again. Do not call it twice at once, or beside [Plugin.Start].
//
// It calls publish with the catalogue once the plugin can be called, and whenever the catalogue
// changes. The module is loaded again when its file or its sources change. If the new version
// fails to start, the old one goes on serving, and the catalogue's Notes say why. Unless the
// fault is in the module, the new version is tried again with backoff.
func (p *Plugin) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	defer p.httpClient.CloseIdle()
	defer p.cache.Clear()
	watcher := p.host.newFileWatcher(ctx, p.spec.Path)
	first, err := p.startVersion(ctx, ctx)
	if err != nil {
		return p.markIfPermanent(err, watcher)
	}
	r := &reloader{plugin: p, onPublish: publish, delays: reloadBackoff}
	defer r.stop()
	r.switchTo(first)

	var poll <-chan time.Time
	if len(watcher.paths) > 0 {
		ticker := time.NewTicker(p.host.options.watchInterval)
		defer ticker.Stop()
		poll = ticker.C
	}
	for {
		select {
		case <-r.current.done:
			return r.current.err
		case catalogue := <-r.current.catalogues:
			r.catalogue = catalogue
			r.publish(catalogue)
		case <-poll:
			if watcher.changed() {
				watcher = p.host.newFileWatcher(ctx, p.spec.Path)
				r.delays.Reset()
				r.reload(ctx)
			}
		case <-r.retry:
			r.reload(ctx)
		}
	}
}

// isModuleFault reports whether a version failed to start because of what its module or its
// source holds, and so would fail again.
func isModuleFault(err error) bool {
	_, inSource := errors.AsType[sourceError](err)
	code := tool.CodeOf(err)
	return inSource || code == tool.Invalid || code == tool.TooLarge
}

// markIfPermanent tells a supervisor not to try a faulty module again until its files change.
func (p *Plugin) markIfPermanent(err error, watcher *fileWatcher) error {
	switch {
	case !isModuleFault(err):
		return err
	case p.spec.Path == "":
		return permanent.Error(err, nil)
	case len(watcher.paths) == 0:
		return err // Only another pull shows whether a registry has a new module.
	}
	return permanent.Error(err, func(ctx context.Context) {
		for backoff.Sleep(ctx, p.host.options.watchInterval) {
			if watcher.changed() {
				return
			}
		}
	})
}

// A reloader holds the versions of one [Plugin.Run], and replaces one with the next.
type reloader struct {
	plugin    *Plugin
	onPublish func(*tool.Catalogue)
	current   *version
	catalogue *tool.Catalogue // the current version's, without the note of a failed reload
	replaced  []*version      // earlier versions, which may still be finishing calls

	retry  <-chan time.Time // nil unless a failed reload is to be tried again
	delays backoff.Backoff
}

func (r *reloader) publish(catalogue *tool.Catalogue) {
	r.plugin.catalogue.Store(catalogue)
	r.onPublish(catalogue)
}

// switchTo makes next serve new calls. The version before it stops when its calls have ended.
func (r *reloader) switchTo(next *version) {
	old := r.current
	r.current = next
	r.catalogue = next.firstCatalogue
	r.plugin.current.Store(next)
	r.publish(r.catalogue)
	if old == nil {
		return
	}
	r.replaced = slices.DeleteFunc(r.replaced, (*version).ended)
	r.replaced = append(r.replaced, old)
	go func() {
		old.inUse.Lock()
		old.cancel()
	}()
}

// reload starts the module as it is now, to run until ctx ends.
func (r *reloader) reload(ctx context.Context) {
	startCtx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	next, err := r.plugin.startVersion(ctx, startCtx)
	r.retry = nil
	if err != nil && !isModuleFault(err) {
		r.retry = time.After(r.delays.Next())
	}
	switch {
	case err != nil && ctx.Err() != nil:
		// The plugin is stopping, so there is nothing to report.
	case err != nil:
		r.plugin.log.Warn("plugin not reloaded; the old version goes on serving", "error", err)
		noted := *r.catalogue
		noted.Notes = append(slices.Clone(noted.Notes), "serving an older version, because the new one failed: "+err.Error())
		r.publish(&noted)
	case next.module.digest == r.current.module.digest:
		next.stop()
		r.publish(r.catalogue) // This drops the note of an earlier failure.
	default:
		r.switchTo(next)
		r.plugin.log.Info("plugin reloaded", "sha256", next.module.digest)
	}
}

func (r *reloader) stop() {
	r.plugin.current.Store(nil)
	r.plugin.catalogue.Store(nil)
	for _, old := range r.replaced {
		old.stop()
	}
	r.current.stop()
}
