package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/cli"
	"holdfast/internal/cli/client"
	"holdfast/internal/config"
	"holdfast/internal/files/textfile"
)

// localClient is the flags that `pub` and `sub` share.
type localClient struct {
	client.Options
	qos                             byte
	passwordFile, certFile, keyFile string
}

func localClientFlags(cmd *cobra.Command) *localClient {
	c, flags := &localClient{}, cmd.Flags()
	flags.Uint8VarP(&c.qos, "qos", "q", 1, "0, 1 or 2")
	flags.StringVar(&c.Address, "address", "", "the listener, as `HOST:PORT` (default: the config's first plain one)")
	flags.StringVar(&c.ID, "client", "", "connect with this client `ID`, which ends any session that it has (default: a new one)")
	flags.StringVarP(&c.Username, "user", "u", "", "connect as this user `NAME`")
	flags.StringVarP(&c.Password, "password", "P", "", "the user's `PASSWORD`, which other users of this machine can see")
	flags.StringVar(&c.passwordFile, "password-file", "", "read the password from this `FILE`")
	flags.StringVar(&c.certFile, "cert", "", "the client certificate's `FILE`, for a listener that demands one")
	flags.StringVar(&c.keyFile, "key", "", "the `FILE` with its key")
	cmd.MarkFlagsMutuallyExclusive("password", "password-file")
	cmd.MarkFlagsRequiredTogether("cert", "key")
	return c
}

func (c *localClient) connect(cmd *cobra.Command) (*client.Client, error) {
	if c.qos > 2 {
		return nil, cli.Usage(fmt.Errorf("invalid --qos %d: use 0, 1 or 2", c.qos))
	}
	if c.passwordFile != "" {
		text, err := textfile.Read(c.passwordFile)
		if err != nil {
			return nil, cli.Usage(fmt.Errorf("--password-file: %w", err))
		}
		c.Password = strings.TrimRight(text, "\n")
	}
	if err := c.chooseListener(cmd); err != nil {
		return nil, cli.Usage(err)
	}
	return client.Connect(cmd.Context(), c.Options)
}

// chooseListener takes an address that the config does not have for a plain one.
func (c *localClient) chooseListener(cmd *cobra.Command) error {
	listeners := localListeners(cmd)
	if c.Address != "" {
		_, port, err := net.SplitHostPort(c.Address)
		if err != nil {
			return fmt.Errorf("invalid --address %q: write one such as 127.0.0.1:1883", c.Address)
		}
		listeners = append(slices.DeleteFunc(listeners, func(l config.Listener) bool { return !strings.HasSuffix(l.Address, ":"+port) }), config.Listener{})[:1]
	} else if len(listeners) == 0 {
		return errors.New("the config has no listener; add one under broker.listeners, or give --address")
	}
	chosen := slices.MinFunc(listeners, func(a, b config.Listener) int { return cmp.Compare(c.effort(a), c.effort(b)) })
	c.Address, c.WebSocket = cmp.Or(c.Address, chosen.Address), chosen.WebSocket
	if host, port, _ := net.SplitHostPort(c.Address); host == "" || net.ParseIP(host).IsUnspecified() {
		c.Address = net.JoinHostPort("127.0.0.1", port)
	}
	if chosen.TLS == nil && c.certFile != "" {
		return fmt.Errorf("--cert needs a listener with TLS, and the config has none on %s", c.Address)
	} else if chosen.TLS == nil {
		return nil
	}
	c.TLS = admin.TrustOnly(chosen.TLS.CertFile, "")
	if c.certFile == "" {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if c.TLS.Certificates = []tls.Certificate{pair}; err != nil {
		return fmt.Errorf("--cert and --key: %w", err)
	}
	return nil
}

// effort ranks a listener by what it would ask that was not given.
func (c *localClient) effort(l config.Listener) int {
	switch wantsCertificate := l.TLS != nil && l.TLS.ClientCAFile != ""; {
	case wantsCertificate != (c.certFile != ""):
		return 4
	case len(l.ProxyProtocol) > 0:
		return 3
	case l.TLS != nil || l.WebSocket:
		return 2
	case !l.IsLoopback():
		return 1
	}
	return 0
}

// localListeners asks the process for the ports that it chose itself.
func localListeners(cmd *cobra.Command) []config.Listener {
	listeners := config.Locate(configPath()).Broker.Listeners
	if slices.ContainsFunc(listeners, func(l config.Listener) bool { return strings.HasSuffix(l.Address, ":0") }) {
		if status, err := connect().Status(cmd.Context(), time.Second); err == nil && len(status.Broker.Listeners) == len(listeners) {
			for i, address := range status.Broker.Listeners {
				listeners[i].Address = address
			}
		}
	}
	return listeners
}
