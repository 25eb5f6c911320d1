package mosquitto

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"holdfast/internal/files/textfile"
)

// plugin is a line that loads one, with the options that follow it.
type plugin struct {
	line *directive
	// name is what plugin_use calls it, if plugin_load has loaded it.
	name, library string
	options       block
}

// placeWithPlugin reports whether the line needs no other place.
func (c *conf) placeWithPlugin(d *directive, at *position) bool {
	switch {
	case slices.Contains([]string{"plugin", "auth_plugin", "global_plugin", "plugin_load"}, d.key):
		at.plugin = &plugin{line: d, library: d.value}
		if c.plugins = append(c.plugins, at.plugin); d.key == "plugin_load" {
			at.plugin.name, at.plugin.library = textfile.CutWord(d.value)
			d.skip("no listener uses it")
		}
	case at.plugin != nil && (strings.HasPrefix(d.key, "plugin_opt_") || strings.HasPrefix(d.key, "auth_opt_")):
		at.plugin.options = append(at.plugin.options, d)
		return true
	}
	return false
}

// is reports whether the library is the plugin of that name that comes with Mosquitto.
func (p *plugin) is(name string) bool {
	file, _, _ := strings.Cut(path.Base(strings.ReplaceAll(p.library, `\`, "/")), ".")
	return strings.TrimPrefix(strings.ReplaceAll(file, "-", "_"), "mosquitto_") == name
}

// rules are the lines that decide who gets in at one listener, and what they may do.
type rules struct {
	// files has the lines that name a password_file or an acl_file, under those keys.
	files         map[string][]*directive
	anonymous     bool
	anonymousLine *directive // nil for the default
	byCertificate bool
	listener      *directive // the line that opens it; nil only if it is the only one
}

// rulesOf also marks the plugins that apply to the listener.
func (im *importer) rulesOf(own, scope block) rules {
	r := rules{files: map[string][]*directive{}, anonymous: scope.flag("allow_anonymous", im.isLocalOnly()), anonymousLine: scope.find("allow_anonymous")}
	if d := own.find("listener_allow_anonymous"); d != nil {
		r.anonymous, r.anonymousLine = own.flag(d.key, false), d
	}
	for _, key := range []string{"password_file", "acl_file"} {
		if d := scope.take(key); d != nil {
			r.files[key] = append(r.files[key], d)
		}
	}
	for _, p := range im.plugins {
		used := p.line.key == "global_plugin" || slices.Contains(scope, p.line)
		for _, d := range own {
			if d.key == "plugin_use" && d.word() == p.name {
				used, d.carried = true, true
			}
		}
		if used {
			r.addPlugin(p)
		}
	}
	for _, d := range own {
		if d.key == "plugin_use" && !d.carried {
			d.leaveUndecided("no plugin_load has this name, so whatever it checked is gone")
		}
	}
	return r
}

func (r *rules) addPlugin(p *plugin) {
	for _, key := range []string{"password_file", "acl_file"} {
		if !p.is(key) {
			continue
		}
		if d := p.options.take("plugin_opt_"+key, "auth_opt_"+key); d != nil {
			r.files[key], p.line.carried = append(r.files[key], d), true
			return
		}
	}
	switch {
	case p.is("persist_sqlite"):
		p.line.skip("Holdfast has its own log, and cannot import this plugin's database")
	case p.is("sparkplug_aware"):
		p.line.skip("plugins are not supported, so birth certificates are no longer republished")
	default:
		p.line.leaveUndecided("plugins are not supported, and the checks that this one made are gone; use broker.password_file and broker.acl_file")
	}
}

// convertAccess takes the strictest choice where Mosquitto's listeners differ,
// since Holdfast has one password file and one ACL file for all of them.
func (im *importer) convertAccess(listeners []block) {
	perListener, everywhere := im.global.flag("per_listener_settings", false), slices.Concat(im.listeners...)
	all := make([]rules, len(listeners))
	for i, own := range listeners {
		if perListener {
			all[i] = im.rulesOf(own, own)
		} else {
			all[i] = im.rulesOf(own, everywhere)
		}
		all[i].byCertificate = im.out.Broker.Listeners[i].UseIdentityAsUsername
		if len(own) > 0 {
			all[i].listener = cmp.Or(own.find("listener", "port", "bind_address"), own[0])
		}
	}
	out := &im.out.Broker
	out.ACLFile = im.sharedFile(all, "acl_file")
	if asked := slices.DeleteFunc(slices.Clone(all), func(r rules) bool { return r.byCertificate }); len(asked) > 0 {
		all = asked // a certificate takes the place of both a password and allow_anonymous
	}
	out.PasswordFile = im.sharedFile(all, "password_file")
	out.AllowAnonymous = len(all) > 0 && !slices.ContainsFunc(all, func(r rules) bool { return !r.anonymous })
	for _, r := range all {
		if r.anonymous && !out.AllowAnonymous && r.anonymousLine != nil {
			r.anonymousLine.skip("the setting holds for all listeners here, and another listener refuses anonymous clients")
		} else if !r.anonymous && r.files["password_file"] == nil && out.PasswordFile != "" && !r.byCertificate {
			r.listener.leaveUndecided("this listener admitted nobody, and now admits the users of %s", out.PasswordFile)
		}
	}
	if d := im.global.find("clientid_prefixes"); d != nil {
		d.leaveUndecided("clients with any ID are now admitted; use passwords and the ACL file")
	}
}

func (im *importer) sharedFile(listeners []rules, key string) string {
	var chosen string
	for _, r := range listeners {
		for _, d := range r.files[key] {
			switch file := im.path(d.value); {
			case file == "":
				d.leaveUndecided("it names no file, so Mosquitto would not start")
			case chosen == "":
				chosen = file
			case file != chosen:
				d.leaveUndecided("all listeners share one %s here, which is now %s; merge the two, and mind that what one granted then holds on every listener", key, chosen)
			}
		}
	}
	if chosen != "" && slices.ContainsFunc(listeners, func(r rules) bool { return r.files[key] == nil }) {
		im.note("%s %s now applies to every listener.", key, chosen)
	}
	return chosen
}
