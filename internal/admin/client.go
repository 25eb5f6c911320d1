package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"holdfast/internal/api"
)

// ErrNotRunning is returned, wrapped, when no process answers on the admin port.
var ErrNotRunning = errors.New("Holdfast is not running") //nolint:staticcheck // a proper noun

// Client calls the API of a running process.
type Client struct {
	Address   string `json:"address"`
	TokenFile string `json:"token_file"`
	// CertFile is set if the port speaks TLS. CertFingerprint, if known, is that of the certificate in use.
	CertFile        string `json:"cert_file,omitempty"`
	CertFingerprint string `json:"cert_fingerprint,omitempty"`
}

// httpClient has no proxy, which would see the token.
func (c *Client) httpClient() (client *http.Client, scheme string) {
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, DisableKeepAlives: true}
	if scheme = "http://"; c.CertFile != "" {
		scheme, transport.TLSClientConfig = "https://", TrustOnly(c.CertFile, c.CertFingerprint)
	}
	return &http.Client{Transport: transport}, scheme
}

// Do sends a request and returns the body of a successful reply, which the
// caller closes. A refusal comes back as an *Error.
func (c *Client) Do(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	token, err := readToken(c.TokenFile)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w: there is no admin token at %s; start it with `holdfast run`, or name its config with --config", ErrNotRunning, c.TokenFile)
	} else if err != nil {
		return nil, err
	}
	httpClient, scheme := c.httpClient()
	request, err := http.NewRequestWithContext(ctx, method, scheme+c.Address+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := httpClient.Do(request)
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" && ctx.Err() == nil {
		return nil, fmt.Errorf("%w: nothing answers on %s; start it with `holdfast run`, or name its config with --config", ErrNotRunning, c.Address)
	} else if err != nil {
		return nil, fmt.Errorf("no answer from Holdfast on %s: %w", c.Address, err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, c.refusal(response)
}

func (c *Client) refusal(response *http.Response) error {
	refusal := &api.Error{Kind: kindOf(response.StatusCode)}
	_ = json.NewDecoder(io.LimitReader(response.Body, maxRequestBytes)).Decode(refusal)
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		refusal.Message = fmt.Sprintf("the process on %s refused the token in %s; name the config that it runs with --config", c.Address, c.TokenFile)
	case refusal.Message == "":
		refusal.Message = fmt.Sprintf("%s answered %s to %s", c.Address, response.Status, response.Request.URL.Path)
	}
	return refusal
}

// Get fetches a JSON document.
func Get[Reply any](ctx context.Context, c *Client, path string) (Reply, error) {
	return call[Reply](ctx, c, http.MethodGet, path, nil)
}

// Post sends a JSON document and returns the reply.
func Post[Reply, Request any](ctx context.Context, c *Client, path string, request Request) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	return call[Reply](ctx, c, http.MethodPost, path, bytes.NewReader(body))
}

func call[Reply any](ctx context.Context, c *Client, method, path string, request io.Reader) (reply Reply, err error) {
	body, err := c.Do(ctx, method, path, request)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&reply); err != nil {
		return reply, fmt.Errorf("read the answer from %s: %w", c.Address, err)
	}
	return reply, nil
}
