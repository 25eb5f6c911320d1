package ledgerops

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"holdfast/internal/cli"
	"holdfast/ledger"
	"holdfast/router"
)

// Route is a recorded route with the keys of the config file.
type Route struct {
	Name           string   `json:"name" yaml:"name"`
	From           string   `json:"from" yaml:"from"`
	Filter         string   `json:"filter" yaml:"filter"`
	To             string   `json:"to" yaml:"to"`
	QoS            byte     `json:"qos" yaml:"qos"`
	MinQoS         *byte    `json:"min_qos,omitempty" yaml:"min_qos,omitempty"`
	ExactlyOnce    bool     `json:"exactly_once,omitempty" yaml:"exactly_once,omitempty"`
	Exclude        []string `json:"exclude,omitempty" yaml:"exclude,omitempty"`
	Topic          string   `json:"topic,omitempty" yaml:"topic,omitempty"`
	StripPrefix    string   `json:"strip_prefix,omitempty" yaml:"strip_prefix,omitempty"`
	AddPrefix      string   `json:"add_prefix,omitempty" yaml:"add_prefix,omitempty"`
	OnNoSubscriber string   `json:"on_no_subscriber,omitempty" yaml:"on_no_subscriber,omitempty"`
}

func asConfig(r router.Route) Route {
	route := Route{Name: r.Name, From: r.From, Filter: r.Filter, To: r.To, QoS: r.QoS, StripPrefix: r.StripPrefix, AddPrefix: r.AddPrefix}
	route.ExactlyOnce, route.Exclude, route.Topic = r.ExactlyOnce, r.Exclude.Filters(), r.Topic
	if r.MinQoS > 0 || r.ExactlyOnce { // which changes the default
		route.MinQoS = &r.MinQoS
	}
	if r.ParkUnheard {
		route.OnNoSubscriber = "dead_letter"
	}
	return route
}

// Routes is the routes section of a config, as YAML or JSON.
type Routes struct {
	Routes []Route `json:"routes" yaml:"routes"`
	notes  []string
}

// Routes returns the recorded routes of a session, those of retired filters only if asked.
func (o *Operator) Routes(ctx context.Context, name string, withRetired bool) (Routes, error) {
	record, err := o.find(ctx, name)
	if err != nil {
		return Routes{}, err
	}
	result := Routes{Routes: []Route{}, notes: []string{fmt.Sprintf("Recorded for %s.", record.Identity)}}
	// Wanted filters come first, so that theirs are the routes that keep their names.
	for _, states := range [][]ledger.State{{ledger.Pending, ledger.Active}, {ledger.Retiring}, {ledger.Retired}} {
		for _, filter := range record.InState(states...) {
			result.add(name, *record.Find(filter), withRetired)
		}
	}
	return result, nil
}

func (r *Routes) add(session string, f ledger.Filter, withRetired bool) {
	switch {
	case f.Barrier:
	case f.Seeded:
		r.notes = append(r.notes, fmt.Sprintf("%s was seeded and has no recorded route.", f.Filter))
	case f.State == ledger.Retired && !withRetired:
		r.notes = append(r.notes, fmt.Sprintf("%s is retired; --retired includes its routes.", f.Filter))
	default:
		for _, recorded := range f.Routes {
			route := asConfig(recorded)
			route.From = session
			texts := []*string{&route.Filter, &route.StripPrefix, &route.AddPrefix, &route.Topic}
			for i := range route.Exclude {
				texts = append(texts, &route.Exclude[i])
			}
			for _, text := range texts {
				*text = strings.ReplaceAll(*text, "${", "$${") // or the config would read the environment
			}
			// A route whose filter was edited is recorded under both filters.
			for n := 2; slices.ContainsFunc(r.Routes, func(other Route) bool { return other.Name == route.Name }); n++ {
				route.Name = fmt.Sprintf("%s-%d", recorded.Name, n)
			}
			r.Routes = append(r.Routes, route)
		}
	}
}

// Print writes the routes as YAML.
func (r Routes) Print(w io.Writer) error {
	var text strings.Builder
	for _, note := range r.notes {
		text.WriteString("# " + cli.Escape(note) + "\n")
	}
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(r); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}
