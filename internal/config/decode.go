package config

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
)

// decode sets the fields of target for which a key was written.
func (l *loader) decode(parent string, f *field, target reflect.Value) {
	for _, child := range f.children {
		key, value := joinKey(parent, child.name), target.Field(child.index)
		if !l.isWritten(key) || l.failed[key] {
			continue
		}
		if value.Kind() == reflect.Pointer {
			value.Set(reflect.New(value.Type().Elem()))
			value = value.Elem()
		}
		switch child.shape {
		case section:
			l.decode(key, child, value)
		case records:
			l.decodeRecords(key, child, value)
		case words:
			if list := l.settings.Strings(key); len(list) > 0 {
				value.Set(reflect.ValueOf(list))
			}
		case scalar:
			if err := l.decodeScalar(child, l.settings.String(key), value); err != nil {
				l.fail(key, "%v", err)
			}
		}
	}
}

func (l *loader) decodeRecords(key string, f *field, list reflect.Value) {
	list.SetZero()
	for i := 0; l.isWritten(joinKey(key, strconv.Itoa(i))); i++ {
		item := reflect.New(list.Type().Elem())
		switch item := item.Interface().(type) {
		case *Session:
			*item = DefaultSession()
		case *Route:
			*item = DefaultRoute()
		}
		l.decode(joinKey(key, strconv.Itoa(i)), f, item.Elem())
		list.Set(reflect.Append(list, item.Elem()))
	}
}

// decodeScalar leaves target alone on an error, so that later checks see the default.
func (l *loader) decodeScalar(f *field, text string, target reflect.Value) error {
	switch {
	case f.kind == "secret":
		target.Set(reflect.ValueOf(NewSecret(text)))
		return nil
	case target.Kind() == reflect.String:
		return assign(target.SetString)(l.parseString(f, text))
	case target.Kind() == reflect.Bool:
		return assign(target.SetBool)(parseBool(text))
	case target.Kind() == reflect.Float64:
		return assign(target.SetFloat)(parseRate(text))
	}
	number, err := f.parseNumber(text)
	switch {
	case err != nil:
		return err
	case target.CanUint():
		target.SetUint(uint64(number))
	default:
		target.SetInt(number)
	}
	return nil
}

func assign[Value any](set func(Value)) func(Value, error) error {
	return func(value Value, err error) error {
		if err == nil {
			set(value)
		}
		return err
	}
}

func (l *loader) parseString(f *field, text string) (string, error) {
	switch {
	case f.kind == "protocol":
		return parseProtocol(text)
	case len(f.oneOf) > 0:
		return parseChoice(text, f.oneOf)
	case f.kind == "address":
		return parseAddress(strings.TrimSpace(text))
	case f.kind == "string", text == "":
		return text, nil
	}
	return l.absolute(text)
}

// absolute starts a relative path at the config file's folder.
func (l *loader) absolute(path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot expand ~: %w; write the whole path", err)
		}
		return filepath.Join(home, rest), nil
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	return filepath.Join(l.dir, path), nil
}

func parseAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || strings.ContainsAny(host, "/ ") {
		return "", fmt.Errorf(`%q is not host:port with a port up to 65535; write it as 127.0.0.1:1883, 0.0.0.0:1883 or "[::1]:1883"`, text)
	}
	return text, nil
}

func parseChoice(text string, choices []string) (string, error) {
	word := strings.ReplaceAll(fold(text), " ", "")
	if word == "warning" {
		word = "warn"
	}
	for _, choice := range choices {
		if fold(choice) == word {
			return choice, nil
		}
	}
	advice := "use one of " + strings.Join(choices, ", ")
	if best := nearest(text, choices); best != "" {
		advice = fmt.Sprintf("did you mean %q? The choices are %s", best, strings.Join(choices, ", "))
	}
	return "", fmt.Errorf("%q is not a choice here; %s", text, advice)
}

func parseProtocol(text string) (string, error) {
	switch strings.TrimLeft(strings.ToLower(strings.TrimSpace(text)), "mqtv ") {
	case "5", "5.0", "50":
		return Protocol5, nil
	case "3.1.1", "311":
		return Protocol311, nil
	}
	return "", fmt.Errorf(`%q is not a supported MQTT version; use "5" or "3.1.1"`, text)
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false; use one of them", text)
}
