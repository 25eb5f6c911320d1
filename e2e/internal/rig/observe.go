package rig

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

var httpClient = &http.Client{Timeout: testenv.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Admin returns a client for the node's API.
func (n *Node) Admin() *admin.Client {
	return &admin.Client{Address: n.AdminAddress, TokenFile: n.Path("data", "admin.token")}
}

// Get fetches a path from the admin port without a token. The code is 0 if nothing answered.
func (n *Node) Get(path string) (code int, body string) {
	response, err := httpClient.Get("http://" + n.AdminAddress + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

// WaitLevel waits until the node is at least that ready.
func (n *Node) WaitLevel(level api.Level) {
	n.t.Helper()
	n.Await("level "+string(level), func() bool {
		code, _ := n.Get("/readyz?level=" + string(level))
		return code == http.StatusOK
	})
}

// WaitLog waits until the node has logged the text.
func (n *Node) WaitLog(text string) {
	n.t.Helper()
	testenv.Eventually(n.t, "a log line with "+strconv.Quote(text), func() bool { return strings.Contains(n.Output.String(), text) })
}

// Status returns the node's status.
func (n *Node) Status() api.Status {
	n.t.Helper()
	status, err := admin.Get[api.Status](n.t.Context(), n.Admin(), "/api/v1/status")
	if err != nil {
		n.t.Fatal(err)
	}
	return status
}

// Session returns the status of one session, or the zero value.
func (n *Node) Session(name string) api.SessionStatus {
	n.t.Helper()
	for _, session := range n.Status().Sessions {
		if session.Name == name {
			return session
		}
	}
	return api.SessionStatus{}
}

// WaitSession waits until a session is in the given state, and returns its status.
func (n *Node) WaitSession(name, state string) (session api.SessionStatus) {
	n.t.Helper()
	n.Await("session "+name+" to be "+state, func() bool {
		session = n.Session(name)
		return session.State == state
	})
	return session
}

// Route returns the status of one route, or the zero value.
func (n *Node) Route(name string) api.RouteStatus {
	n.t.Helper()
	for _, route := range n.Status().Routes {
		if route.Name == name {
			return route
		}
	}
	return api.RouteStatus{}
}

// Metric sums the series of a metric that have all the given labels, each
// written as name="value". It fails the test if there is none.
func (n *Node) Metric(name string, labels ...string) float64 {
	n.t.Helper()
	_, page := n.Get("/metrics")
	sum, found := 0.0, false
	for line := range strings.Lines(page) {
		matches := strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{")
		for _, label := range labels {
			matches = matches && strings.Contains(line, label)
		}
		if matches {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum, found = sum+value, true
		}
	}
	if !found {
		n.t.Fatalf("no series %s%v in /metrics", name, labels)
	}
	return sum
}

// WaitMetric waits until Metric is at least the given value.
func (n *Node) WaitMetric(atLeast float64, name string, labels ...string) {
	n.t.Helper()
	n.Await(name+" to reach "+strconv.FormatFloat(atLeast, 'f', -1, 64), func() bool { return n.Metric(name, labels...) >= atLeast })
}
