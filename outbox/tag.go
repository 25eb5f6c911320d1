package outbox

import (
	"errors"
	"fmt"
	"strings"

	"holdfast/router"
)

// A queued message is stored as it arrived. Its tag has the rest, so that it is
// sent as its route said then, whatever the config says later:
//
//	"1" NUL source NUL strip_prefix NUL add_prefix
//
// A route with a topic template or exactly_once needs version 2, whose last field is "1" for exactly_once:
//
//	"2" NUL source NUL strip_prefix NUL add_prefix NUL filter NUL topic NUL ("0" | "1")
//
// No topic can hold NUL, so no usable prefix does.
const (
	tagVersion   = "1"
	tagVersion2  = "2"
	tagSeparator = "\x00"
)

// errUnknownFormat means that the log holds an entry that a newer version wrote.
var errUnknownFormat = errors.New("it is in a format that this version of Holdfast does not know; run the version that wrote it")

func encodeTag(route router.Route) string {
	fields := []string{tagVersion, route.From, route.StripPrefix, route.AddPrefix}
	if route.Topic != "" || route.ExactlyOnce {
		filter, once := "", "0"
		if route.Topic != "" {
			filter = route.Filter
		}
		if route.ExactlyOnce {
			once = "1"
		}
		fields[0] = tagVersion2
		fields = append(fields, filter, route.Topic, once)
	}
	return strings.Join(fields, tagSeparator)
}

func decodeTag(tag string) (router.Route, error) {
	if fields := strings.SplitN(tag, tagSeparator, 4); len(fields) == 4 && fields[0] == tagVersion {
		return router.Route{From: fields[1], StripPrefix: fields[2], AddPrefix: fields[3]}, nil
	}
	if fields := strings.Split(tag, tagSeparator); len(fields) == 7 && fields[0] == tagVersion2 {
		return router.Route{
			From: fields[1], StripPrefix: fields[2], AddPrefix: fields[3], Filter: fields[4], Topic: fields[5], ExactlyOnce: fields[6] == "1",
		}, nil
	}
	return router.Route{}, fmt.Errorf("a queued message cannot be read: %w", errUnknownFormat)
}

// rewriter turns stored topics into those that are sent. Neighbours in a queue
// mostly share both tag and topic, so it remembers the last of each.
type rewriter struct {
	tag              string
	route            router.Route
	topic, rewritten string
}

// routeOf returns a result that is valid until the next call.
func (r *rewriter) routeOf(tag string) (*router.Route, error) {
	if tag != r.tag || tag == "" {
		route, err := decodeTag(tag)
		if err != nil {
			return nil, err
		}
		*r = rewriter{tag: tag, route: route}
	}
	return &r.route, nil
}

// rewrite returns a *Refusal if the result is no valid topic.
func (r *rewriter) rewrite(tag, topic string) (string, error) {
	if _, err := r.routeOf(tag); err != nil {
		return "", err
	}
	if topic != r.topic || topic == "" {
		rewritten := r.route.Rewrite(topic)
		if err := router.ValidateTopic(rewritten); err != nil {
			return "", &Refusal{Reason: ReasonInvalidTopic, Detail: "the rewritten topic is invalid: " + err.Error()}
		}
		r.topic, r.rewritten = topic, rewritten
	}
	return r.rewritten, nil
}
