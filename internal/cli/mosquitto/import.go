// Package mosquitto turns a mosquitto.conf into a Holdfast config.
package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/cli"
	"holdfast/internal/config"
	"holdfast/internal/config/guarantees"
	"holdfast/router"
)

// Result is a converted configuration, and what its user has to know.
type Result struct {
	// Config is YAML. It holds the bridges' passwords.
	Config string `json:"config"`
	// DatabaseCommand brings Mosquitto's saved state. It is empty if Mosquitto saves none.
	DatabaseCommand string `json:"database_command,omitempty"`
	// SeedCommands adopt the bridges' live upstream sessions, where no database is imported.
	SeedCommands []string  `json:"seed_commands"`
	NotCarried   []Skipped `json:"not_carried"`
	Notes        []string  `json:"notes"`
}

// Skipped is a line that was not carried over, or not all of it.
type Skipped struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Text   string `json:"text"`
	Reason string `json:"reason"`
	// Undecided is set if a protection is lost with it. The config then refuses to run.
	Undecided bool `json:"undecided"`
}

type importer struct {
	*conf
	hostname string
	out      target
	notes    []string
}

func (im *importer) note(format string, args ...any) {
	im.notes = append(im.notes, fmt.Sprintf(format, args...))
}

// Import converts a file with its include_dir. The seed commands name
// configPath, unless it is empty.
func Import(path, configPath string) (Result, error) {
	c, err := readConf(path)
	if err != nil {
		return Result{}, err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return Result{}, err
	}
	im := &importer{conf: c, hostname: hostname, notes: []string{}}
	text, err := im.convert()
	if err != nil {
		return Result{}, err
	}
	r := Result{DatabaseCommand: im.databaseCommand(configPath), SeedCommands: im.seedCommands(configPath), NotCarried: im.skipped(), Notes: im.notes}
	r.Config = "# Imported from " + cli.Escape(path) + ".\n" + asComment(r.Guide()) + "\n" + text
	return r, nil
}

func (im *importer) convert() (string, error) {
	if len(im.all) == 0 {
		im.note("The file sets nothing, so this is Mosquitto's default. Check that it is the right file.")
	}
	im.convertBroker()
	for _, b := range im.bridges {
		im.convertBridge(b)
	}
	if im.databaseFile() == "" && slices.ContainsFunc(im.out.Routes, func(r route) bool { return r.To == router.Local }) {
		im.note("Without persistence there are no local sessions to import. As after a restart of Mosquitto, inbound messages are dropped " +
			"until their subscribers are back; to keep them for the move, set on_no_subscriber: dead_letter on those routes for a while.")
	}
	if slices.ContainsFunc(im.out.Routes, func(r route) bool { return r.QoS == 0 }) {
		im.note("Routes with qos: 0, Mosquitto's default, store nothing. Set qos: 1 and min_qos: 1 on those that must not lose messages.")
	}
	text, err := im.out.encode()
	if err != nil {
		return "", err
	}
	im.noteWhatCheckFinds(text)
	for _, s := range im.skipped() {
		if s.Undecided {
			im.out.Undecided = append(im.out.Undecided, cli.Escape(fmt.Sprintf("%s:%d: %s: %s", s.File, s.Line, s.Text, s.Reason)))
		}
	}
	return im.out.encode()
}

func (im *importer) noteWhatCheckFinds(text string) {
	c, err := config.Parse([]byte(text), "")
	if problems, ok := errors.AsType[config.Problems](err); ok {
		for _, p := range problems {
			im.note("To correct before the first run: %s: %s.", p.Key, p.Message)
		}
		return
	}
	for _, warning := range guarantees.Analyze(c).Warnings {
		im.note("Warning: %s.", warning)
	}
}

// databaseFile is empty if Mosquitto saves no state.
func (im *importer) databaseFile() string {
	b := im.global
	if !b.isOn("persistence") && !b.isOn("retained_persistence") {
		return ""
	}
	return im.path(filepath.Join(b.text("persistence_location"), cmp.Or(b.text("persistence_file"), "mosquitto.db")))
}

func (im *importer) databaseCommand(configPath string) string {
	file := im.databaseFile()
	if file == "" {
		return ""
	}
	return "holdfast import mosquitto-db " + shellWords(append([]string{file}, configFlag(configPath)...))
}

func configFlag(configPath string) []string {
	if configPath == "" {
		return nil
	}
	return []string{"--config", configPath}
}

// seedCommands covers bridges with no inbound topic too, whose session has no filters.
func (im *importer) seedCommands(configPath string) []string {
	commands := []string{}
	for _, s := range im.out.Sessions {
		if s.Mode == string(config.Ephemeral) {
			continue
		}
		operands := []string{s.Name}
		for _, r := range im.out.Routes {
			if r.From == s.Name && !slices.Contains(operands[1:], r.Filter) {
				operands = append(operands, r.Filter)
			}
		}
		flags := configFlag(configPath)
		words := slices.Concat(operands, flags)
		if slices.ContainsFunc(operands, func(word string) bool { return word[0] == '-' }) {
			words = slices.Concat(flags, []string{"--"}, operands)
		}
		commands = append(commands, "holdfast ledger seed "+shellWords(words))
	}
	return commands
}

var plainWord = regexp.MustCompile(`^[\w./+-]+$`)

func shellWords(words []string) string {
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// Guide tells people what was left out and what to do next.
func (r Result) Guide() string {
	var text strings.Builder
	list := func(undecided bool, heading string) {
		for _, s := range r.NotCarried {
			if s.Undecided == undecided {
				fmt.Fprintf(&text, "%s  %s:%d: %s\n      %s\n", heading, s.File, s.Line, s.Text, s.Reason)
				heading = ""
			}
		}
	}
	list(true, "\nProtections that were not carried over. The config refuses to run until you have decided on each, and deleted it from `undecided`:\n")
	list(false, "\nLines that were not carried over:\n")
	if len(r.Notes) > 0 {
		text.WriteString("\nNotes:\n  - " + strings.Join(r.Notes, "\n  - ") + "\n")
	}
	seedHeading := "\nStop Mosquitto. Then adopt its upstream sessions, adding any filter that a bridge had earlier:\n  "
	if r.DatabaseCommand != "" {
		text.WriteString("\nStop Mosquitto. Then bring its retained values, sessions and queues:\n  " + r.DatabaseCommand + "\n")
		seedHeading = "Only if you leave that file behind, adopt the upstream sessions by hand:\n  "
	}
	if len(r.SeedCommands) > 0 {
		text.WriteString(seedHeading + strings.Join(r.SeedCommands, "\n  ") + "\n")
	}
	return cli.EscapeLines(text.String())
}

func asComment(text string) string {
	var comment strings.Builder
	for line := range strings.Lines(text) {
		comment.WriteString(strings.TrimSpace("# "+line) + "\n")
	}
	return comment.String()
}
