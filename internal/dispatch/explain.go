package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/api/clock"
	"holdfast/internal/broker"
	"holdfast/internal/broker/access"
	"holdfast/internal/config"
	"holdfast/internal/config/guarantees"
	"holdfast/outbox"
	"holdfast/router"
)

// Explain plans a message as if it came in now, and applies nothing. c is the running config.
func (d *Dispatcher) Explain(c *config.Config, request api.ExplainRequest) (api.Explanation, error) {
	return d.explain(c, request, true)
}

// ExplainStopped answers from a config alone, by the same plan over an empty log in memory.
func ExplainStopped(c *config.Config, request api.ExplainRequest) (api.Explanation, error) {
	policy, err := access.Load("", c.Broker.ACLFile)
	if err != nil {
		return api.Explanation{}, err
	}
	log, err := durability.Open(durability.Options{Disabled: true})
	if err != nil {
		return api.Explanation{}, err
	}
	defer func() { _ = log.Close() }()
	d := New(Options{Log: log, NodeID: c.NodeID, Config: c})
	b, err := broker.New(broker.Options{Log: log, Config: c.Broker, Policy: policy})
	if err != nil {
		return api.Explanation{}, err
	}
	defer func() { _ = b.Shutdown(context.Background()) }()
	d.Attach(b)
	return d.explain(c, request, false)
}

func (d *Dispatcher) explain(c *config.Config, request api.ExplainRequest, running bool) (api.Explanation, error) {
	answer := api.Explanation{
		Topic: request.Topic, From: cmp.Or(request.From, router.Local), QoS: *cmp.Or(request.QoS, new(byte(1))), Retain: request.Retain,
		Running: running, Routes: []api.ExplainedRoute{},
	}
	if err := checkExplainRequest(c, request, &answer); err != nil {
		return answer, err
	}
	if running {
		answer.Subscribers = []api.ExplainedSubscriber{}
	}
	d.describePlan(request, &answer)
	if len(answer.Routes) == 0 {
		for _, r := range c.Routes {
			if r.From == answer.From {
				answer.OtherRoutes = append(answer.OtherRoutes, api.RouteFilter{Name: r.Name, Filter: r.Filter})
			}
		}
	}
	addSurvival(guarantees.Analyze(c), &answer)
	answer.Summary = summary(&answer)
	return answer, nil
}

func checkExplainRequest(c *config.Config, request api.ExplainRequest, answer *api.Explanation) error {
	_, isSession := c.Session(answer.From)
	switch err := router.ValidateTopic(request.Topic); {
	case err != nil:
		return api.Errorf(api.Invalid, "invalid topic %q: %v; give the topic of one message", request.Topic, err)
	case answer.QoS > 2:
		return api.Errorf(api.Invalid, "invalid QoS %d: use 0, 1 or 2", answer.QoS)
	case answer.From == router.Local:
	case !isSession:
		return api.Errorf(api.Invalid, "the config has no session %q; `holdfast check` lists the routes with their sessions", answer.From)
	case request.ClientID != "" || request.Username != nil:
		return api.Errorf(api.Invalid, "a message from a session has no local client or user; give one or the other")
	}
	return nil
}

func (d *Dispatcher) describePlan(request api.ExplainRequest, answer *api.Explanation) {
	b := d.broker.Begin()
	defer b.Commit()
	p := d.planner(b)
	defer p.reset()
	p.archive = nil // its stamp would use up an ID
	p.message = router.Message{Topic: request.Topic, Payload: []byte{0}, QoS: answer.QoS, Retain: request.Retain, ArrivedUnixMs: clock.NowUnixMs()}
	if answer.From == router.Local {
		p.source, p.publisher = fromLocal, b.StandIn(request, answer)
	} else {
		p.source, p.session = fromUpstream, answer.From
		for _, r := range d.table.routes {
			if filter, _ := router.UpstreamFilter(r.Filter); r.From == answer.From && router.Match(filter, request.Topic) {
				p.routes = append(p.routes, r)
			}
		}
	}
	if p.planMessage(); p.refusal == nil && !b.Tx().HasRoom(p.logBytes(b.Tx())) {
		p.refusal = durability.ErrFull
	}
	if p.refusal != nil {
		answer.Refusal = cmp.Or(answer.Refusal, p.refusal.Error())
	}
	for o := range p.outcomes() {
		if o.reason != outbox.ReasonNoSubscriber || answer.Running { // who subscribes is not in the config
			answer.Routes = append(answer.Routes, explainRoute(o))
		}
	}
	for _, f := range p.forms {
		if f.local != notPublished && answer.Running {
			b.ExplainForm(&p.local.Forms[f.local], answer)
		}
	}
}

func explainRoute(o outcome) api.ExplainedRoute {
	route := api.ExplainedRoute{
		RouteFilter: api.RouteFilter{Name: o.route.Name, Filter: o.route.Filter}, From: o.route.From, To: o.route.To,
		Outcome: o.kind, Reason: o.reason, Detail: o.detail, Topic: o.topic, QoS: o.qos,
	}
	if o.lane != nil {
		route.Queued = o.lane.Len()
	}
	if err := router.ValidateTopic(o.topic); o.kind == api.EventRouted && err != nil { // the outbox finds out when it sends
		route.Outcome, route.Reason, route.Detail = api.EventParked, outbox.ReasonInvalidTopic, "the rewritten topic is invalid: "+err.Error()
	}
	return route
}

func survivesNothing(why string) *api.Survival {
	no := string(guarantees.No)
	return &api.Survival{Outage: no, Crash: no, PowerCut: no, Limits: []string{why}}
}

func survival(analysis guarantees.Route) *api.Survival {
	s := &api.Survival{Outage: string(analysis.Outage), Crash: string(analysis.Crash), PowerCut: string(analysis.PowerCut)}
	for _, weakness := range analysis.Weaknesses {
		s.Limits = append(s.Limits, weakness.Setting+": "+weakness.Effect)
	}
	return s
}

// addSurvival takes the verdicts of `check`, which are for a message that is stored.
func addSurvival(report guarantees.Report, answer *api.Explanation) {
	byLocalTopic := map[string]*api.Survival{}
	for i := range answer.Routes {
		route := &answer.Routes[i]
		at := slices.IndexFunc(report.Routes, func(r guarantees.Route) bool { return r.Name == route.Name })
		switch {
		case route.Outcome != api.EventRouted || at < 0:
			continue
		case route.QoS == 0:
			route.Survives = survivesNothing("QoS 0 is not stored: publish at QoS 1, or set the route's min_qos and qos to 1")
		default:
			route.Survives = survival(report.Routes[at])
		}
		if route.To == router.Local {
			byLocalTopic[route.Topic] = route.Survives
		}
	}
	for i := range answer.Subscribers {
		switch s := &answer.Subscribers[i]; {
		case s.Outcome == api.EventSent:
			s.Survives = survivesNothing("QoS 0 is not stored: publish and subscribe at QoS 1")
		case s.Outcome != api.EventQueued:
		case !s.Persistent:
			s.Survives = survivesNothing("a clean session ends with its connection, and its queue with it")
		default:
			s.Survives = cmp.Or(byLocalTopic[s.Topic], survival(report.Broker))
		}
	}
}

func summary(answer *api.Explanation) string {
	switch {
	case answer.Access != nil && !answer.Access.Allowed:
		return "It would be denied: " + answer.Access.Rule + "."
	case answer.Refusal != "":
		return "It would be refused: " + answer.Refusal + "."
	case len(answer.Routes) == 0 && answer.From != router.Local:
		return "No route from " + answer.From + " matches it, so Holdfast does not subscribe to it there."
	}
	var routes []string
	for _, route := range answer.Routes {
		routes = append(routes, fmt.Sprintf("%s on route %s", route.Outcome, route.Name))
	}
	text := "It would be " + strings.Join(routes, ", and ") + "."
	if len(routes) == 0 {
		text = "No route matches it, so it stays on this broker."
	}
	receivers := answer.MoreSubscribers
	for _, s := range answer.Subscribers {
		if s.Survives != nil {
			receivers++
		}
	}
	switch {
	case !answer.Running:
		return text
	case receivers == 0:
		return text + " No local client would get it."
	case receivers == 1:
		return text + " 1 local client would get it."
	}
	return fmt.Sprintf("%s %d local clients would get it.", text, receivers)
}
