package mosquitto

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/files/textfile"
)

// directive is one line of mosquitto.conf. It is listed for the user unless it ends up carried.
type directive struct {
	file       string
	line       int
	key, value string
	carried    bool
	reason     string // why not, where the general reason for its key does not fit
}

func (d *directive) skip(format string, args ...any) {
	d.carried, d.reason = false, fmt.Sprintf(format, args...)
}

// block is the lines about one listener, one bridge, or the whole broker.
type block []*directive

// take marks the last line with one of the keys as carried, and returns it, or nil.
func (b block) take(keys ...string) *directive {
	var last *directive
	for _, d := range b {
		if slices.Contains(keys, d.key) {
			if last != nil && last.value != d.value {
				last.skip("%s:%d overrides it", d.file, d.line)
			}
			d.carried, last = true, d
		}
	}
	return last
}

func (b block) text(keys ...string) string {
	if d := b.take(keys...); d != nil {
		return d.value
	}
	return ""
}

// number returns nil for a key that is absent or out of range.
func (b block) number(key string, least, most int64) *int64 {
	d := b.take(key)
	if d == nil {
		return nil
	}
	n, err := strconv.ParseInt(withoutComment(d.value), 10, 64)
	if err != nil || n < least || n > most {
		d.skip("the value is not a number from %d to %d", least, most)
		return nil
	}
	return &n
}

func (b block) flag(key string, fallback bool) bool {
	d := b.take(key)
	if d == nil {
		return fallback
	}
	value, err := strconv.ParseBool(strings.ToLower(withoutComment(d.value)))
	if err != nil {
		d.skip("the value is neither true nor false")
		return fallback
	}
	return value
}

// agrees carries a line whose value is what Holdfast does in any case.
func (b block) agrees(key string, values ...string) {
	if d := b.take(key); d != nil && !slices.Contains(values, strings.ToLower(withoutComment(d.value))) {
		d.carried = false
	}
}

func (b block) has(keys ...string) bool {
	return slices.ContainsFunc(b, func(d *directive) bool { return slices.Contains(keys, d.key) })
}

func (b block) skip(reason string) {
	for _, d := range b {
		d.skip("%s", reason)
	}
}

// withoutComment is for values of one word, after which Mosquitto reads no further.
func withoutComment(value string) string {
	word, _ := textfile.CutWord(value)
	return word
}

// conf is a mosquitto.conf with its included files.
type conf struct {
	dir    string
	all    block
	global block
	// listeners starts with the default listener: port, bind_address, and what precedes any listener line.
	listeners []block
	bridges   []block
	current   int // the listener that further lines belong to
}

var (
	optionName   = regexp.MustCompile(`^[\w-]+$`)
	listenerKeys = strings.Fields(`protocol socket_domain bind_interface cafile capath certfile keyfile require_certificate tls_version
		use_identity_as_username psk_hint max_connections max_qos mount_point password_file acl_file allow_anonymous listener_allow_anonymous`)
	bridgeKeys = strings.Fields(`address addresses topic cleansession clientid remote_clientid username remote_username
		password remote_password keepalive_interval start_type try_private notifications round_robin`)
)

func readConf(path string) (*conf, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	c := &conf{dir: dir, listeners: []block{nil}}
	return c, c.readFile(path, true)
}

func (c *conf) readFile(path string, isMain bool) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	return c.parse(path, text, isMain)
}

func (c *conf) parse(path, text string, isMain bool) error {
	return textfile.Lines(path, text, func(number int, line string) error {
		key, value := textfile.CutWord(line)
		if !optionName.MatchString(key) {
			return errors.New("expected an option and its value, as in `listener 1883`; is this a mosquitto.conf?")
		}
		d := &directive{file: path, line: number, key: strings.ToLower(key), value: value}
		c.all = append(c.all, d)
		if d.key == "include_dir" && isMain {
			d.carried = true
			return c.include(c.path(value))
		}
		c.place(d)
		return nil
	})
}

func (c *conf) place(d *directive) {
	switch {
	case d.key == "listener":
		c.current, c.listeners = len(c.listeners), append(c.listeners, block{d})
	case d.key == "port", d.key == "bind_address":
		c.current, c.listeners[0] = 0, append(c.listeners[0], d)
	case slices.Contains(listenerKeys, d.key):
		c.listeners[c.current] = append(c.listeners[c.current], d)
	case d.key == "connection":
		c.bridges = append(c.bridges, block{d})
	case !strings.HasPrefix(d.key, "bridge_") && !slices.Contains(bridgeKeys, d.key):
		c.global = append(c.global, d)
	case len(c.bridges) == 0:
		d.skip("it stands before any connection line")
	default:
		c.bridges[len(c.bridges)-1] = append(c.bridges[len(c.bridges)-1], d)
	}
}

// include reads a folder's .conf files in Mosquitto's order: by letter, upper case first.
func (c *conf) include(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("include_dir: %w; run the import where that folder is, or correct the line", err)
	}
	slices.SortStableFunc(entries, func(a, b os.DirEntry) int {
		return strings.Compare(strings.ToLower(a.Name()), strings.ToLower(b.Name()))
	})
	var problems []error
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".conf") && !entry.IsDir() {
			problems = append(problems, c.readFile(filepath.Join(dir, entry.Name()), false))
		}
	}
	return errors.Join(problems...)
}

// path makes a file name absolute, so that the new config can stand anywhere.
// Mosquitto starts at its working folder, for which the file's own is the best guess.
func (c *conf) path(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.dir, name)
}
