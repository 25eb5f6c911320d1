// Package mosquitto turns a mosquitto.conf into a Holdfast config.
package mosquitto

import (
	"errors"
	"fmt"
	"os"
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
	// SeedCommands adopt the bridges' live upstream sessions.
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
	im.noteWhatCheckFinds(text)
	r := Result{SeedCommands: im.seedCommands(configPath), NotCarried: im.skipped(), Notes: im.notes}
	r.Config = "# Imported from " + cli.Escape(path) + ".\n" + asComment(r.Guide()) + "\n" + text
	return r, nil
}

func (im *importer) convert() (string, error) {
	im.convertBroker()
	for _, b := range im.bridges {
		im.convertBridge(b)
	}
	if slices.ContainsFunc(im.out.Routes, func(r route) bool { return r.To == router.Local }) {
		im.note("Mosquitto's local sessions do not come along, so inbound messages that find no subscriber become dead letters. " +
			"Once the subscribers are back, deliver them with `holdfast dlq redrive`.")
	}
	if slices.ContainsFunc(im.out.Routes, func(r route) bool { return r.QoS == 0 }) {
		im.note("Routes with qos: 0, Mosquitto's default, store nothing. Set qos: 1 on those that must not lose messages.")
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
		var flags []string
		if configPath != "" {
			flags = []string{"--config", configPath}
		}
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
	if len(r.NotCarried) > 0 {
		text.WriteString("\nLines that were not carried over:\n")
	}
	for _, s := range r.NotCarried {
		fmt.Fprintf(&text, "  %s:%d: %s\n      %s\n", s.File, s.Line, s.Text, s.Reason)
	}
	if len(r.Notes) > 0 {
		text.WriteString("\nNotes:\n  - " + strings.Join(r.Notes, "\n  - ") + "\n")
	}
	if len(r.SeedCommands) > 0 {
		text.WriteString("\nStop Mosquitto. Then adopt its upstream sessions, adding any filter that a bridge had earlier:\n  " +
			strings.Join(r.SeedCommands, "\n  ") + "\n")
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
