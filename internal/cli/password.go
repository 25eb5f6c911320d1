package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"holdfast/internal/files/textfile"
)

// ReadPassword asks twice on a terminal, with no echo. Otherwise it reads the first line.
func ReadPassword(in io.Reader, prompts io.Writer) (string, error) {
	file, ok := in.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		line, err := bufio.NewReader(textfile.NewReader(in)).ReadString('\n')
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return strings.TrimRight(line, "\r\n"), err
	}
	// In raw mode Ctrl-C arrives as input, so the terminal is restored after it too.
	state, err := term.MakeRaw(int(file.Fd()))
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(int(file.Fd()), state) }()
	terminal := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{in, prompts}, "")
	var typed [2]string
	for i, prompt := range []string{"Password: ", "Again: "} {
		if typed[i], err = terminal.ReadPassword(prompt); err != nil {
			return "", fmt.Errorf("no password was typed, so nothing was changed: %w", err)
		}
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ, so nothing was changed; try again")
	}
	return typed[0], nil
}
