package config

import "testing"

func TestDigestsSeeOnlyWhatMatters(t *testing.T) {
	digests := func(session, route string) [2]string {
		c, err := Parse([]byte("sessions: [{name: a, "+session+"}]\nroutes: [{name: r, from: local, to: a, "+route+"}]"), "h.yaml")
		expect(t, "parse", err, nil)
		return [2]string{c.SessionsDigest(), c.RoutesDigest()}
	}
	const session, route = "url: mqtt://a, client_id: c", "filter: x"
	plain := digests(session, route)
	expect(t, "another address, and a default spelled out", digests("url: mqtt://b, client_id: c", "qos: 1, "+route), plain)
	expect(t, "another client ID", digests("url: mqtt://a, client_id: d", route)[0] == plain[0], false)
	for _, other := range []string{"filter: y", route + ", qos: 0", route + ", add_prefix: p/", route + ", message_ttl: 1h"} {
		expect(t, other, digests(session, other)[1] == plain[1], false)
	}
}
