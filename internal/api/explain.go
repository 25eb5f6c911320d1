package api

// ExplainRequest describes a message that is never sent.
type ExplainRequest struct {
	Topic string `json:"topic"`
	// From names the session that it comes from. Otherwise a local client publishes it.
	From     string `json:"from,omitempty"`
	ClientID string `json:"client_id,omitempty"`
	// Username defaults to that of the client's session, and else to none.
	Username *string `json:"username,omitempty"`
	// QoS defaults to 1.
	QoS    *byte `json:"qos,omitempty"`
	Retain bool  `json:"retain,omitempty"`
}

// Explanation is what would become of a message now.
type Explanation struct {
	Topic  string `json:"topic"`
	From   string `json:"from"`
	QoS    byte   `json:"qos"`
	Retain bool   `json:"retain"`
	// Running is false for an answer from the config alone, which knows no subscriber and no queue.
	Running bool   `json:"running"`
	Summary string `json:"summary"`
	// Access is absent for a message from an upstream.
	Access *Access `json:"access,omitempty"`
	// Refusal says why the message would not be accepted. Routes and Subscribers then say where it would go otherwise.
	Refusal string           `json:"refusal,omitempty"`
	Routes  []ExplainedRoute `json:"routes"`
	// OtherRoutes start where the message does, but do not match it. They are listed only if none does.
	OtherRoutes []RouteFilter `json:"other_routes,omitempty"`
	// Subscribers is null unless Running. MoreSubscribers counts those that it leaves out.
	Subscribers     []ExplainedSubscriber `json:"subscribers"`
	MoreSubscribers int                   `json:"more_subscribers,omitempty"`
}

// Access says whether a client may publish on a topic.
type Access struct {
	ClientID string `json:"client_id"`
	Username string `json:"username"`
	Allowed  bool   `json:"allowed"`
	// Rule is the ACL line that decides, or says that none does.
	Rule string `json:"rule"`
}

// RouteFilter names a route by what it takes.
type RouteFilter struct {
	Name   string `json:"name"`
	Filter string `json:"filter"`
}

// ExplainedRoute is what one route would do with the message.
type ExplainedRoute struct {
	RouteFilter
	From string `json:"from"`
	To   string `json:"to"`
	// Outcome is routed, dropped or parked.
	Outcome EventKind `json:"outcome"`
	Reason  string    `json:"reason,omitempty"`
	Detail  string    `json:"detail,omitempty"`
	// These are set if it is routed. Topic is rewritten, and Queued counts the messages ahead of it.
	Topic    string    `json:"topic,omitempty"`
	QoS      byte      `json:"qos"`
	Queued   int       `json:"queued,omitempty"`
	Survives *Survival `json:"survives,omitempty"`
}

// ExplainedSubscriber is what would become of one local client's copy.
type ExplainedSubscriber struct {
	ClientID   string `json:"client_id"`
	Username   string `json:"username"`
	Connected  bool   `json:"connected"`
	Persistent bool   `json:"persistent"`
	Topic      string `json:"topic"`
	QoS        byte   `json:"qos"`
	// Outcome is queued, sent, dropped, refused or denied.
	Outcome EventKind `json:"outcome"`
	Detail  string    `json:"detail"`
	// Filter is set for a shared subscription whose turn it is, and for one that the ACL denies.
	Filter   string    `json:"filter,omitempty"`
	Rule     string    `json:"rule,omitempty"`
	Queued   int       `json:"queued"`
	Survives *Survival `json:"survives,omitempty"`
}

// Survival says, with yes, partly or no, whether a message outlasts each kind of failure.
type Survival struct {
	// Outage is a lost link, or an absent subscriber.
	Outage   string `json:"outage"`
	Crash    string `json:"crash"`
	PowerCut string `json:"power_cut"`
	// Limits give the causes of each verdict that is not yes.
	Limits []string `json:"limits,omitempty"`
}
