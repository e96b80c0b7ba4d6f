package plugins

import (
	"context"

	"github.com/meshlite/meshlite/tool"
)

// An Inspection is what a module is, offers and needs.
type Inspection struct {
	// Kind is "native", "mcp-server", or the name of a hyper-mcp ABI.
	Kind      string          `json:"kind"`
	Size      tool.Size       `json:"size"`
	SHA256    string          `json:"sha256"`
	Catalogue *tool.Catalogue `json:"catalogue"`
	Needs     Needs           `json:"needs"`
}

// Inspect loads a module and lists what it offers, within the usual limits. The module runs
// with the spec's Args and Config, and with none of its grants or secrets.
func (h *Host) Inspect(ctx context.Context, spec Spec) (*Inspection, error) {
	spec.Allow, spec.Secrets, spec.State, spec.Tools = Allow{}, nil, nil, nil
	p, err := h.Plugin("inspected", spec)
	if err != nil {
		return nil, err
	}
	m, err := h.load(ctx, &spec)
	if err != nil {
		return nil, err
	}
	defer m.files.Release()
	c := h.holdCode(m)
	defer c.release()
	if err := c.wait(ctx); err != nil {
		return nil, err
	}
	found := &Inspection{Size: m.size, SHA256: m.digest}
	if c.kind == nil {
		err = found.askServer(ctx, p, m)
	} else {
		err = found.askGuest(ctx, newPool(p, m, listing{}), c)
	}
	if err != nil {
		return nil, err
	}
	return found, nil
}

func (i *Inspection) askGuest(ctx context.Context, p *pool, c *code) error {
	defer p.close()
	described, err := p.describe(ctx)
	if err != nil {
		return err
	}
	i.Kind, i.Catalogue, i.Needs = c.kind.name(), described.catalogue(), described.Needs
	for _, function := range c.compiled.ImportedFunctions() {
		from, name, _ := function.Import()
		i.Needs.fill(c.kind.implied(from, name))
	}
	return nil
}

func (i *Inspection) askServer(ctx context.Context, p *Plugin, m *module) error {
	source, err := newServer(p, m)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, p.host.limits.PluginCallTime)
	defer cancel()
	v := runVersion(ctx, m, source)
	defer v.stop()
	i.Kind = "mcp-server"
	i.Catalogue, err = v.awaitCatalogue(ctx)
	return err
}
