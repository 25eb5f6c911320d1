package config

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/knadh/koanf/v2"

	"holdfast/internal/files/textfile"
)

// Load reads a YAML or JSON file, applies the environment, reads the files that
// it refers to, and checks it all. With an empty path there is no file. The
// error is always Problems.
func Load(path string) (*Config, error) {
	l := newLoader(path, os.Environ())
	var content []byte
	if path != "" {
		var err error
		if content, err = textfile.ReadBytes(path); err != nil {
			return nil, Problems{{Message: err.Error() + "; name the config file with --config"}}
		}
	}
	return l.load(content)
}

// Parse is Load for a file's content. The path names it in errors and anchors
// relative paths; it need not exist.
func Parse(content []byte, path string) (*Config, error) {
	return newLoader(path, os.Environ()).load(content)
}

// Locate returns as much of a configuration as can be made out, and never fails.
// It lets a command find the running process while the file has errors, or
// names secrets that the caller cannot read. The result is not fit to run.
func Locate(path string) *Config {
	content, _ := textfile.ReadBytes(path) // an unreadable file leaves the defaults
	l := newLoader(path, os.Environ())
	l.lenient = true
	return l.build(content)
}

// loader holds the state of one attempt to load.
type loader struct {
	name    string // as the user gave it
	dir     string
	env     map[string]string
	lenient bool // go on after a syntax error

	lines      []string
	settings   *koanf.Koanf
	origins    map[string]origin // of every key that was written, and of its sections
	referenced map[string]bool   // the variables that ${} names
	sources    sources

	failed             map[string]bool
	problems, warnings []Problem
}

func newLoader(path string, environ []string) *loader {
	l := &loader{
		name: path, dir: filepath.Dir(path), env: map[string]string{}, settings: koanf.New("."),
		origins: map[string]origin{}, referenced: map[string]bool{}, sources: sources{}, failed: map[string]bool{},
	}
	if dir, err := filepath.Abs(l.dir); err == nil {
		l.dir = dir
	}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		l.env[name] = value
	}
	return l
}

func (l *loader) isWritten(key string) bool {
	_, written := l.origins[key]
	return written
}

func (l *loader) load(content []byte) (*Config, error) {
	c := l.build(content)
	l.check(c)
	l.readFiles(c)
	if len(l.problems) > 0 {
		slices.SortStableFunc(l.problems, func(a, b Problem) int {
			if a.Source != l.name || b.Source != l.name {
				return cmp.Compare(l.rank(a), l.rank(b))
			}
			return cmp.Compare(a.Line, b.Line)
		})
		return nil, Problems(l.problems)
	}
	c.Warnings, c.sources = l.warnings, l.sources
	return c, nil
}

// rank puts the config file's own problems first.
func (l *loader) rank(p Problem) int {
	if p.Source == l.name {
		return 0
	}
	return 1
}

// build lays the file over the defaults, and the environment over the file.
func (l *loader) build(content []byte) *Config {
	c := defaults()
	if l.name != "" {
		c.Path = filepath.Join(l.dir, filepath.Base(l.name))
		l.sources[c.Path] = digestOf(content)
	}
	if l.name != "" || content != nil {
		l.overlay(l.fileLayer(content))
	}
	l.overlay(l.envLayer(corefluxPrefix))
	l.overlay(l.envLayer(ownPrefix))
	l.decode("", schema, reflect.ValueOf(c).Elem())
	c.DataDir = cmp.Or(c.DataDir, filepath.Join(l.dir, "data"))
	c.deriveDefaults()
	l.deriveCluster(c)
	return c
}

func (l *loader) overlay(settings layer) {
	if err := l.settings.Load(settings, nil); err != nil {
		l.fail("", "%v", err)
	}
}
