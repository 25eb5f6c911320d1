package config

import (
	"context"
	"maps"
	"os"
	"time"

	"holdfast/internal/files/filestamp"
	"holdfast/internal/files/textfile"
)

const (
	pollInterval = 250 * time.Millisecond
	// stablePolls is how often new content must be seen again before it counts.
	stablePolls = 2
	// stampPolls outlast the coarsest file times, FAT's 2 s, within which a write may leave the stamp as it is.
	stampPolls = 10
)

// Watch calls changed whenever the config file, or a file that it refers to, has
// new content that has stopped changing. It starts from the content that was
// loaded, and returns when ctx ends.
//
// It compares content rather than following file-system events, so it does not
// matter how a file is replaced: in place, by rename, by delete and create, or
// by swapping a symbolic link as Kubernetes does.
func Watch(ctx context.Context, loaded *Config, changed func()) {
	w := newWatcher(loaded)
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if w.poll() {
				changed()
			}
		}
	}
}

type watcher struct {
	path     string
	reported sources // the content that changed was last called for
	latest   sources // what the previous poll saw
	repeats  int
	files    map[string]*watchedFile
}

func newWatcher(loaded *Config) *watcher {
	w := &watcher{path: loaded.Path, reported: sources{}, files: map[string]*watchedFile{}}
	for _, path := range loaded.Files() {
		w.reported[path] = currentDigest(path)
		if atLoad, ok := loaded.sources[path]; ok && isRegular(path) {
			w.reported[path] = atLoad
		}
	}
	w.latest = w.reported
	return w
}

// poll reports whether there is a change that has now settled.
func (w *watcher) poll() bool {
	now := sources{}
	for path := range w.latest {
		now[path] = w.digest(path)
	}
	if now[w.path] != w.latest[w.path] {
		now = sources{w.path: now[w.path]}
		for _, path := range Locate(w.path).Files() {
			if path != w.path {
				now[path] = currentDigest(path)
			}
		}
	}
	w.repeats++
	if !maps.Equal(now, w.latest) {
		w.latest, w.repeats = now, 0
	}
	if w.repeats < stablePolls || maps.Equal(now, w.reported) {
		return false
	}
	for path, seen := range now {
		if seen != w.reported[path] && isRegular(path) && isOpenForWriting(path) {
			w.repeats = 0 // a slow writer has paused in the middle
			return false
		}
	}
	w.reported = now
	return true
}

// watchedFile is what the last read of a file found.
type watchedFile struct {
	stamp  filestamp.Stamp
	digest digest
	polls  int // with this stamp
}

// digest reads a file only while its stamp is new, so that a large one costs nothing.
func (w *watcher) digest(path string) digest {
	stamp, err := filestamp.Of(path)
	file := w.files[path]
	if file == nil || err != nil || stamp != file.stamp {
		file = &watchedFile{stamp: stamp}
		w.files[path] = file
	}
	if file.polls < stampPolls || file.digest == (digest{}) {
		file.digest, file.polls = currentDigest(path), file.polls+1
	}
	return file.digest
}

// currentDigest is zero for a file that cannot be read, or not twice, such as a pipe.
func currentDigest(path string) (zero digest) {
	if !isRegular(path) {
		return zero
	}
	content, err := textfile.ReadBytes(path)
	if err != nil {
		return zero
	}
	return digestOf(content)
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
