package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/runtime"
)

// say tells the operator something: as a plain line, unless a program is reading the log.
func (s *service) say(format string, args ...any) {
	if s.cfg.Log.Format == "json" {
		s.log.Info(fmt.Sprintf(format, args...))
	} else {
		s.app.err.Line(fmt.Sprintf(format, args...))
	}
}

// warnAbout does not repeat itself, since another program may often rewrite the file.
func (s *service) warnAbout(cfg runtime.ConfigFile) {
	if slices.Equal(s.warnings, cfg.Warnings) {
		return
	}
	s.warnings = cfg.Warnings
	if s.cfg.Log.Format != "json" {
		s.app.printWarnings(cfg)
		return
	}
	for _, warning := range cfg.Warnings {
		s.log.Warn(warning)
	}
}

func (s *service) announce(open endpoints) {
	s.say("meshlite %s, node %q, data in %s", version(), s.node.Name(), s.cfg.DataDir)
	if address := s.node.MeshAddr(); address != "" {
		s.say("peers link to %s", address)
	}
	if open.monitor != "" {
		s.say("monitoring on %s", open.monitor)
	}
	if open.mcp != "" {
		s.say("listening on %s", open.mcp)
	}
	if len(s.cfg.Servers)+len(s.cfg.Plugins) == 0 {
		s.say("no sources are configured; 'meshlite init' writes a starter file")
	}
}

// announceSources says what each source offers when it is first ready, until ctx ends.
// The node itself logs those that fail.
func (s *service) announceSources(ctx context.Context) {
	waiting := map[string]bool{}
	for _, source := range s.node.Status().Sources {
		waiting[source.Name] = source.Node == "" && source.State != runtime.SourceDisabled || waiting[source.Name]
	}
	for {
		changed, left := s.node.Changed(), false
		for _, source := range s.node.Status().Sources {
			switch {
			case source.Node != "" || !waiting[source.Name]:
			case source.State == runtime.SourceReady:
				s.say("serving %s (%s): %s", source.Name, source.Kind, offerings(source))
				delete(waiting, source.Name)
			default:
				left = true
			}
		}
		if !left {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func offerings(source runtime.SourceStatus) string {
	parts := []string{count(source.Tools, "tool")}
	if source.Prompts > 0 {
		parts = append(parts, count(source.Prompts, "prompt"))
	}
	if source.Resources > 0 {
		parts = append(parts, count(source.Resources, "resource"))
	}
	return strings.Join(parts, ", ")
}
