package config

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"holdfast/internal/testenv"
)

// site is a folder with a config that refers to a secret, and a watcher that the test polls.
type site struct {
	*testing.T
	dir     string
	loaded  *Config
	watcher *watcher
}

const watched = cloud + "    password_file: secret\n"

func newSite(t *testing.T) *site {
	s := &site{T: t, dir: t.TempDir()}
	s.must(os.Mkdir(s.path("v1"), 0o700))
	s.write("v1/h.yaml", watched)
	s.write("v1/secret", "one")
	s.must(os.Symlink("v1", s.path("..data")))
	s.must(os.Symlink("..data/h.yaml", s.path("h.yaml")))
	s.must(os.Symlink("..data/secret", s.path("secret")))
	loaded, err := Load(s.path("h.yaml"))
	s.must(err)
	s.loaded, s.watcher = loaded, newWatcher(loaded)
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, text string) { s.must(os.WriteFile(s.path(name), []byte(text), 0o600)) }

func (s *site) expectChanges(polls, want int) {
	s.Helper()
	got := 0
	for range polls {
		if s.watcher.poll() {
			got++
		}
	}
	expect(s.T, "changes", got, want)
}

func TestWatcherSeesEveryKindOfSaveOnce(t *testing.T) {
	const edited = watched + "log: {level: debug}\n"
	for name, save := range map[string]func(*site){
		"in place": func(s *site) { s.write("h.yaml", edited) },
		"rename":   func(s *site) { testenv.WriteFile(s.T, s.path("h.yaml"), edited) },
		"delete and create": func(s *site) {
			s.must(os.Remove(s.path("h.yaml")))
			s.expectChanges(stablePolls, 0)
			s.write("h.yaml", edited)
		},
		"bit by bit": func(s *site) {
			for end := range len(edited) + 1 {
				s.write("h.yaml", edited[:end])
				s.expectChanges(stablePolls, 0)
			}
		},
		"ConfigMap": func(s *site) {
			s.must(os.Mkdir(s.path("v2"), 0o700))
			s.write("v2/h.yaml", edited)
			s.write("v2/secret", "two")
			s.must(os.Symlink("v2", s.path("..data_tmp")))
			s.must(os.Rename(s.path("..data_tmp"), s.path("..data")))
		},
		"secret of the same size": func(s *site) { s.write("secret", "two") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("h.yaml", watched)
			s.expectChanges(10, 0)
			save(s)
			s.expectChanges(10, 1)
			s.write("secret", "three")
			s.expectChanges(10, 1)
		})
	}
}

func TestWatcherFollowsAFileThatDoesNotExistYet(t *testing.T) {
	s := newSite(t)
	s.write("h.yaml", watched+"broker: {acl_file: acl}\n")
	s.expectChanges(10, 1)
	s.write("acl", "")
	s.expectChanges(10, 1)
}

func TestWatcherWaitsForAWriterThatPauses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file is open for writing")
	}
	s := newSite(t)
	file, err := os.Create(s.path("h.yaml"))
	s.must(err)
	_, err = file.WriteString(cloud) // valid, but not all of it
	s.must(err)
	if !isOpenForWriting(s.path("h.yaml")) {
		s.must(file.Close())
		t.Skip("this file system has no leases")
	}
	s.expectChanges(10, 0)
	s.must(file.Close())
	s.expectChanges(10, 1)
}

func TestWatchSeesAChangeMadeBeforeItStarted(t *testing.T) {
	s := newSite(t)
	s.write("secret", "two")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	Watch(ctx, s.loaded, cancel)
	expect(t, "why Watch returned", ctx.Err(), context.Canceled)
}
