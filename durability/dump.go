package durability

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
	"holdfast/internal/files/vfs"
)

type dumpLine struct {
	File  string `json:"file"`
	At    int64  `json:"at"`
	Bytes int64  `json:"bytes"`
	record.Document
	QueueName record.Text `json:"queue_name,omitempty"`
}

type dumper struct {
	encoder    *json.Encoder
	queueNames map[uint64]record.Text
	unreadable int
}

// Dump prints a file of either codec, or a whole folder, as a JSON object per line.
// A stretch that cannot be read has the kind "damaged"; it returns how many there were.
func Dump(w io.Writer, path string) (unreadable int, err error) {
	stat, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("%w at %s", ErrNoLog, path)
	} else if err != nil {
		return 0, err
	}
	var dir vfs.Dir = vfs.OS(filepath.Dir(path))
	files := []vfs.Info{{Name: filepath.Base(path), Bytes: stat.Size()}}
	if stat.IsDir() {
		pinned, all, err := pin(path)
		if err != nil {
			return 0, err
		}
		defer pinned.Close()
		dir, files = pinned, all
		if last := len(files) - 1; last > 0 && files[last].Name == segment.CheckpointName {
			files = slices.Concat(files[last:], files[:last]) // it names the queues
		}
	}
	out := bufio.NewWriter(w)
	d := dumper{encoder: json.NewEncoder(out), queueNames: map[uint64]record.Text{}}
	d.encoder.SetEscapeHTML(false)
	for _, info := range files {
		if err = d.dump(dir, &segment.File{Info: info}); err != nil {
			break
		}
	}
	return d.unreadable, errors.Join(err, out.Flush())
}

func (d *dumper) dump(dir vfs.Dir, file *segment.File) error {
	if err := file.ReadHeader(dir); err != nil {
		return err
	}
	var r record.Record
	err := file.Scan(dir, func(frame *record.Frame) error {
		if frame.Kind == record.Damaged || frame.Decode(&r) != nil {
			r = record.Record{Kind: record.Damaged}
			d.unreadable++
		}
		if r.Kind == record.Queue {
			d.queueNames[r.Queue] = record.Text(strings.Clone(r.Name))
		}
		line := dumpLine{File: file.Name, At: frame.Offset, Bytes: frame.End - frame.Offset, Document: r.Document()}
		if r.Kind != record.Header && r.Kind != record.End {
			line.QueueName = d.queueNames[r.Queue]
		}
		for i, target := range line.Targets {
			line.Targets[i].QueueName = d.queueNames[target.Queue]
		}
		return d.encoder.Encode(line)
	})
	if err != nil {
		return fmt.Errorf("dump %s: %w", dir.Path(file.Name), err)
	}
	return nil
}
