package admin

import (
	"context"
	"math"
	"net/http"
	"net/url"
	"strconv"

	"holdfast/internal/api"
)

const (
	defaultBrokerRows = 100
	// MaxBrokerRows is the most clients or retained messages in one reply.
	MaxBrokerRows = 10_000
)

// Broker is what the API needs of the local broker.
type Broker interface {
	Clients(api.ClientQuery) api.ClientList
	Client(api.ClientName) (api.ClientDetail, error)
	ActOnClient(api.ClientAction, api.ClientRequest) (api.ClientResult, error)
	ListRetained(api.RetainedQuery) (api.RetainedList, error)
	GetRetained(topic string) (api.Message, error)
	DeleteRetained(context.Context, api.RetainedDeletion) (api.RetainedDeleted, error)
	PublishAsOperator(api.PublishRequest) (api.Published, error)
}

// HandleBroker serves the clients, the retained messages and publishing. Client IDs and topics
// are never part of a path, where a browser or a proxy would tidy their dots and slashes.
func (routes *Routes) HandleBroker(b Broker) {
	routes.Handle("GET /api/v1/clients", withQuery(func(values url.Values) (list api.ClientList, err error) {
		query := api.ClientQuery{Search: values.Get("search")}
		if query.Limit, err = number(values, "limit", defaultBrokerRows, 1, MaxBrokerRows); err != nil {
			return list, err
		}
		if query.Offset, err = number(values, "offset", 0, 0, math.MaxInt32); err != nil {
			return list, err
		}
		return b.Clients(query), nil
	}))
	routes.Handle("GET /api/v1/clients/show", withQuery(func(values url.Values) (api.ClientDetail, error) {
		name := api.ClientName{ID: values.Get("id")}
		if values.Has("username") {
			name.Username = new(values.Get("username"))
		}
		return b.Client(name)
	}))
	for _, action := range []api.ClientAction{api.ClientKick, api.ClientPurge, api.ClientDelete} {
		routes.Handle("POST /api/v1/clients/"+string(action), withBody(func(_ context.Context, request api.ClientRequest) (api.ClientResult, error) {
			if request.Before != 0 && action != api.ClientPurge {
				return api.ClientResult{}, api.Errorf(api.Invalid, "only purge takes \"before\"")
			}
			return b.ActOnClient(action, request)
		}))
	}
	routes.Handle("GET /api/v1/retained", withQuery(func(values url.Values) (list api.RetainedList, err error) {
		query := api.RetainedQuery{Filter: values.Get("filter"), Search: values.Get("search"), After: values.Get("after")}
		if query.Limit, err = number(values, "limit", defaultBrokerRows, 1, MaxBrokerRows); err != nil {
			return list, err
		}
		return b.ListRetained(query)
	}))
	routes.Handle("GET /api/v1/retained/get", withQuery(func(values url.Values) (api.Message, error) { return b.GetRetained(values.Get("topic")) }))
	routes.Handle("POST /api/v1/retained/delete", withBody(b.DeleteRetained))
	routes.Handle("POST /api/v1/publish", withBody(func(_ context.Context, request api.PublishRequest) (api.Published, error) {
		return b.PublishAsOperator(request)
	}))
}

func withBody[Request, Reply any](answer func(context.Context, Request) (Reply, error)) http.Handler {
	return JSON(func(r *http.Request) (reply Reply, err error) {
		request, err := Body[Request](r)
		if err != nil {
			return reply, err
		}
		return answer(r.Context(), request)
	})
}

func withQuery[Reply any](answer func(url.Values) (Reply, error)) http.Handler {
	return JSON(func(r *http.Request) (reply Reply, err error) {
		values, err := queryOf(r)
		if err != nil {
			return reply, err
		}
		return answer(values)
	})
}

// queryOf refuses what URL.Query would silently leave out.
func queryOf(r *http.Request) (url.Values, error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, api.Errorf(api.Invalid, "%v: percent-encode the values, as in filter=a/%%2B/%%23", err)
	}
	return values, nil
}

func number(values url.Values, name string, fallback, least, most int) (int, error) {
	text := values.Get(name)
	if text == "" {
		return fallback, nil
	}
	value, err := strconv.Atoi(text)
	if err != nil || value < least || value > most {
		return 0, api.Errorf(api.Invalid, "invalid %s %q: use %d to %d", name, text, least, most)
	}
	return value, nil
}
