package vfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

const pinAttempts = 200

var errChanged = errors.New("the folder keeps changing; try again")

// Pinned reads a folder as it was at one moment, while another process may go on
// appending to its files, replacing and deleting them. It holds them open.
type Pinned struct {
	OS
	infos []Info
	files map[string]*os.File
}

type pinnedFile struct{ osFile }

func (pinnedFile) Close() error { return nil }

// Pin opens the wanted files. It opens the root, which refers to others, before it
// lists those, so that it misses nothing that the root needs.
func Pin(dir OS, root string, wanted func(name string) bool) (*Pinned, error) {
	for attempt := 1; ; attempt++ {
		p := &Pinned{OS: dir, files: map[string]*os.File{}}
		err := p.openAll(root, wanted)
		if err == nil {
			err = p.checkUnchanged(root, wanted)
		}
		if err == nil {
			return p, nil
		}
		p.Close()
		if !errors.Is(err, errChanged) || attempt == pinAttempts {
			return nil, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (p *Pinned) openAll(root string, wanted func(string) bool) error {
	if err := p.pin(root); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	infos, err := p.OS.List()
	for _, info := range infos {
		if info.Name == root || !wanted(info.Name) {
			continue
		}
		if err := p.pin(info.Name); errors.Is(err, fs.ErrNotExist) {
			return errChanged
		} else if err != nil {
			return err
		}
	}
	slices.SortFunc(p.infos, func(a, b Info) int { return strings.Compare(a.Name, b.Name) })
	return err
}

func (p *Pinned) pin(name string) error {
	file, err := os.Open(p.Path(name))
	if err != nil {
		return err
	}
	p.files[name] = file
	stat, err := file.Stat()
	if err == nil {
		p.infos = append(p.infos, Info{name, stat.Size()})
	}
	return err
}

// checkUnchanged allows new files only at the end of their series.
func (p *Pinned) checkUnchanged(root string, wanted func(string) bool) error {
	last := ""
	for _, info := range p.infos {
		if info.Name != root {
			last = info.Name
		}
		opened, openedErr := p.files[info.Name].Stat()
		named, namedErr := os.Stat(p.Path(info.Name))
		if openedErr != nil || namedErr != nil || !os.SameFile(opened, named) {
			return errChanged
		}
	}
	infos, err := p.OS.List()
	for _, info := range infos {
		if p.files[info.Name] == nil && (info.Name == root || wanted(info.Name) && info.Name < last) {
			return errChanged
		}
	}
	return err
}

// List returns the pinned files, with the sizes that they had.
func (p *Pinned) List() ([]Info, error) { return slices.Clone(p.infos), nil }

// Open returns a pinned file.
func (p *Pinned) Open(name string) (File, error) {
	if file := p.files[name]; file != nil {
		return pinnedFile{osFile{file}}, nil
	}
	return nil, &fs.PathError{Op: "open", Path: p.Path(name), Err: fs.ErrNotExist}
}

// Close lets the files go.
func (p *Pinned) Close() {
	for _, file := range p.files {
		_ = file.Close()
	}
}
