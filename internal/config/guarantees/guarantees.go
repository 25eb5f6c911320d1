// Package guarantees says what a configuration's acknowledged messages survive.
// Durability takes several settings together, and one weak setting loses data
// with no other sign.
package guarantees

import (
	"slices"

	"holdfast/internal/config"
	"holdfast/router"
)

// Verdict says whether messages survive one kind of failure.
type Verdict string

// The verdicts, best first.
const (
	Yes    Verdict = "yes"
	Partly Verdict = "partly" // within a bound that a setting states
	No     Verdict = "no"
)

func (v Verdict) harm() int {
	return map[Verdict]int{Partly: 1, No: 4}[v] // one No outweighs three of Partly
}

func worse(a, b Verdict) Verdict {
	if b.harm() > a.harm() {
		return b
	}
	return a
}

// Survives holds a verdict for each kind of failure.
type Survives struct {
	// Outage is a lost link, or an absent subscriber.
	Outage   Verdict `json:"outage"`
	Crash    Verdict `json:"crash"`
	PowerCut Verdict `json:"power_cut"`
}

func (s Survives) harm() int { return s.Outage.harm() + s.Crash.harm() + s.PowerCut.harm() }

// Weakness is one setting that lets messages be lost.
type Weakness struct {
	Setting string `json:"setting"`
	Effect  string `json:"effect"`
	Advice  string `json:"advice"`

	survives Survives
}

// Route is the analysis of one way that messages take.
type Route struct {
	Name string `json:"name"`
	From string `json:"from"`
	To   string `json:"to"`
	Survives
	// HostLoss is the loss of this host for good, with its disk.
	HostLoss Verdict `json:"host_loss"`
	// StoresQoS0 says that the verdicts hold for QoS 0 too.
	StoresQoS0  bool `json:"stores_qos0"`
	ExactlyOnce bool `json:"exactly_once"`
	// Weakest is the setting of the first weakness, or empty.
	Weakest string `json:"weakest"`
	// Weaknesses has the most harmful first.
	Weaknesses []Weakness `json:"weaknesses"`
}

// Report is the analysis of a whole configuration.
type Report struct {
	Routes []Route `json:"routes"`
	// Broker is the way from one local client to another.
	Broker Route `json:"broker"`
	// Warnings are about everything else that is valid but probably unwanted.
	Warnings []string `json:"warnings"`
}

// Analyze reports on a loaded configuration.
func Analyze(c *config.Config) Report {
	report := Report{Routes: []Route{}, Broker: analyzeRoute(c, betweenLocalClients), Warnings: warnings(c)}
	for _, r := range c.Routes {
		report.Routes = append(report.Routes, analyzeRoute(c, r))
	}
	return report
}

func analyzeRoute(c *config.Config, r config.Route) Route {
	route := Route{Name: r.Name, From: r.From, To: r.To, Survives: Survives{Yes, Yes, Yes}, Weaknesses: weaknesses(c, r)}
	route.StoresQoS0, route.ExactlyOnce = r.MinQoS > 0, r.ExactlyOnce
	slices.SortStableFunc(route.Weaknesses, func(a, b Weakness) int { return b.survives.harm() - a.survives.harm() })
	for _, w := range route.Weaknesses {
		route.Outage = worse(route.Outage, w.survives.Outage)
		route.Crash = worse(route.Crash, w.survives.Crash)
		route.PowerCut = worse(route.PowerCut, w.survives.PowerCut)
	}
	// Another host has the message only in a cluster, or while the upstream waits for the destination.
	route.HostLoss = No
	if source, _ := c.Session(r.From); c.Cluster != nil || source.AckAfter == config.AckAfterDestination && r.To != router.Local {
		route.HostLoss = route.Crash
	}
	if len(route.Weaknesses) > 0 {
		route.Weakest = route.Weaknesses[0].Setting
	}
	return route
}
