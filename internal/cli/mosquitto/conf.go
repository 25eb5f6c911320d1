package mosquitto

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/files/textfile"
)

// conf is a mosquitto.conf with its included files.
type conf struct {
	dir    string
	all    block
	global block
	// listeners starts with the default listener: port, bind_address, and what precedes any listener line of its file.
	listeners []block
	bridges   []block
	plugins   []*plugin
}

// position says what the next line of a file belongs to. As in Mosquitto, each file starts afresh.
type position struct {
	listener int
	bridge   int // -1 before a connection line
	plugin   *plugin
	// port is a port or bind_address line that came after the listener line.
	port *directive
}

var (
	optionName   = regexp.MustCompile(`^[\w.-]+$`)
	listenerKeys = strings.Fields(`protocol socket_domain bind_interface max_connections max_qos maximum_qos mount_point http_dir
		cafile capath certfile keyfile crlfile dhparamfile ciphers ciphers_tls1.3 tls_version tls_engine tls_engine_kpass_sha1 tls_keyform psk_hint
		require_certificate use_identity_as_username use_subject_as_username use_username_as_clientid disable_client_cert_date_checks
		listener_allow_anonymous accept_protocol_versions enable_proxy_protocol proxy_protocol_v2_require_tls websockets_origin plugin_use`)
	// accessKeys belong to a listener only with per_listener_settings.
	accessKeys = strings.Fields(`password_file acl_file allow_anonymous psk_file plugin auth_plugin`)
	bridgeKeys = strings.Fields(`address addresses topic cleansession clientid remote_clientid username remote_username password remote_password
		local_clientid local_cleansession local_username local_password keepalive_interval start_type idle_timeout threshold restart_timeout
		try_private notifications notifications_local_only notification_topic round_robin`)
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
	at := position{bridge: -1}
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
		if !c.placeWithPlugin(d, &at) {
			c.place(d, &at)
		}
		return nil
	})
}

func (c *conf) place(d *directive, at *position) {
	switch {
	case d.key == "listener":
		at.listener, at.port, c.listeners = len(c.listeners), nil, append(c.listeners, block{d})
	case d.key == "port", d.key == "bind_address":
		if c.listeners[0] = append(c.listeners[0], d); at.listener > 0 {
			at.port = d
		}
	case slices.Contains(listenerKeys, d.key), slices.Contains(accessKeys, d.key):
		c.listeners[at.listener] = append(c.listeners[at.listener], d)
		if at.port != nil && (slices.Contains(listenerKeys, d.key) || c.global.isOn("per_listener_settings")) {
			at.port.leaveUndecided("Mosquitto 2.1 gives the lines after this one to this port; earlier versions, and this import, " +
				"give them to the listener before it. Check which listener needs them")
		}
	case d.key == "connection":
		at.bridge, c.bridges = len(c.bridges), append(c.bridges, block{d})
	case d.key == "per_listener_settings" && c.global.isOn(d.key):
		d.skip("once this is true, it stays so")
	case !strings.HasPrefix(d.key, "bridge_") && !slices.Contains(bridgeKeys, d.key):
		c.global = append(c.global, d)
	case at.bridge < 0:
		d.skip("it stands before any connection line of its file")
	default:
		c.bridges[at.bridge] = append(c.bridges[at.bridge], d)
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
