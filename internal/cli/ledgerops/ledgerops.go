// Package ledgerops is what an operator does to the ledger. It works on the
// store itself, so it does not matter whether Holdfast runs: sessions watch
// their records.
package ledgerops

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"holdfast/internal/cli"
	"holdfast/internal/config"
	"holdfast/internal/store"
	"holdfast/lease"
	"holdfast/ledger"
	"holdfast/router"
)

// Operator acts on the ledger of one config.
type Operator struct {
	config *config.Config
	store  ledger.Store
	ledger *ledger.Ledger
}

// New returns the operator for a config and its store.
func New(cfg *config.Config, store ledger.Store) *Operator {
	return &Operator{config: cfg, store: store, ledger: ledger.New(store)}
}

// Identity returns the ledger identity of a configured session.
func (o *Operator) Identity(name string) (ledger.Identity, error) {
	session, found := o.config.Session(name)
	if !found {
		var names []string
		for _, s := range o.config.Sessions {
			names = append(names, s.Name)
		}
		if names == nil {
			return ledger.Identity{}, cli.Usage(fmt.Errorf("there is no session %q, as the config has none: name the right file with --config", name))
		}
		return ledger.Identity{}, cli.Usage(fmt.Errorf("there is no session %q: the config has %s", name, strings.Join(names, ", ")))
	}
	if session.Mode == config.Ephemeral {
		return ledger.Identity{}, cli.Usage(fmt.Errorf("session %q has no ledger record: only persistent and exclusive MQTT sessions do", name))
	}
	id, err := ledger.NewIdentity(session.URL, session.ClientID)
	return id, cli.Usage(err)
}

// configured returns the names of the sessions that have a ledger, by identity.
func (o *Operator) configured() map[ledger.Identity]string {
	names := make(map[ledger.Identity]string)
	for _, session := range o.config.Sessions {
		if id, err := o.Identity(session.Name); err == nil {
			names[id] = session.Name
		}
	}
	return names
}

// find returns a session's record for reading. Where the config leads to
// none, it takes the one record that was last known by that name: the old
// config may be just what the operator has lost.
func (o *Operator) find(ctx context.Context, name string) (ledger.Record, error) {
	id, err := o.Identity(name)
	if err == nil {
		var record ledger.Record
		if record, err = o.ledger.Load(ctx, id); !errors.Is(err, ledger.ErrNoRecord) {
			return record, err
		}
		err = withNextStep(err, name)
	}
	records, listErr := o.ledger.List(ctx)
	if listErr != nil {
		return ledger.Record{}, listErr
	}
	configured := o.configured()
	records = slices.DeleteFunc(records, func(r ledger.Record) bool { return r.Session != name || configured[r.Identity] != "" })
	if len(records) != 1 {
		return ledger.Record{}, err
	}
	return records[0], nil
}

func withNextStep(err error, name string) error {
	if errors.Is(err, ledger.ErrNoRecord) {
		return fmt.Errorf("%w: one is made when the session first connects, or by `holdfast ledger seed %s`; `holdfast ledger show` lists those there are", err, name)
	}
	return err
}

// Seeded is the outcome of Seed.
type Seeded struct {
	Session string `json:"session"`
	ledger.Identity
	// Created is set if there was no record before.
	Created bool `json:"created"`
	// NewStore is set if the store's file had been deleted.
	NewStore bool     `json:"new_store"`
	Added    []string `json:"added"`
	// Unwanted are the added filters that no route wants, which will be removed.
	Unwanted []string `json:"unwanted"`
}

// Seed attests that the broker holds the filters for a session. With none, it
// attests that the broker holds no filter beyond those of the routes.
func (o *Operator) Seed(ctx context.Context, name string, filters []string) (Seeded, error) {
	id, err := o.Identity(name)
	if err != nil {
		return Seeded{}, err
	}
	if err := new(ledger.Record).Seed(filters...); err != nil {
		return Seeded{}, cli.Usage(err)
	}
	newStore, err := o.replaceDeletedStore(ctx, id)
	if err != nil {
		return Seeded{}, err
	}
	session, _ := o.config.Session(name)
	routes := o.config.RoutesFrom(name)
	var result Seeded
	_, err = o.ledger.Baseline(ctx, id, func(r *ledger.Record) error {
		result = Seeded{Session: name, Identity: id, Created: r.Revision == 0, NewStore: newStore, Added: []string{}, Unwanted: []string{}}
		if result.Created {
			r.Session, r.Mode, r.Expiry = name, string(session.Mode), session.SessionExpiry
			r.LastSubscriptionID = adoptedIDBase()
		}
		for _, filter := range filters {
			if r.Find(filter) != nil || slices.Contains(result.Added, filter) {
				continue
			}
			result.Added = append(result.Added, filter)
			if !slices.ContainsFunc(routes, func(route router.Route) bool { return route.Filter == filter }) {
				result.Unwanted = append(result.Unwanted, filter)
			}
		}
		return r.Seed(filters...)
	})
	return result, err
}

// adoptedIDBase keeps an adopted session's new Subscription Identifiers away
// from those that its backlog carries, from another program or a lost ledger.
// A replay with one of ours would pass for that filter's traffic.
func adoptedIDBase() uint32 {
	const lowest, spread = 4096, 8192    // still two bytes on the wire
	return lowest + rand.Uint32N(spread) //nolint:gosec // needs no secrecy
}

// replaceDeletedStore lets a seed follow the loss of the file. Other sessions
// then have no record, so each needs a seed of its own if its broker knows it.
func (o *Operator) replaceDeletedStore(ctx context.Context, id ledger.Identity) (bool, error) {
	file, ok := o.store.(*store.Store)
	if _, err := o.ledger.Load(ctx, id); !ok || !errors.Is(err, store.ErrDeleted) {
		return false, nil
	}
	_, err := file.Init(ctx)
	return true, err
}

// Forget withdraws a seeded filter, after confirm agrees.
func (o *Operator) Forget(ctx context.Context, name, filter string, force bool, confirm func(question string) error) error {
	id, err := o.Identity(name)
	if err != nil {
		return err
	}
	forget := func(r *ledger.Record) error {
		err := r.Forget(filter, force)
		if errors.Is(err, ledger.ErrNotDisproved) {
			return fmt.Errorf("%w. Let the session connect and answer, or use `holdfast migrate drain %s`; for a broker that never says 0x11, see --force in runbooks/ledger-forget.md", err, name)
		}
		return err
	}
	trial, err := o.ledger.Load(ctx, id)
	if err != nil {
		return withNextStep(err, name)
	}
	if err := forget(&trial); err != nil {
		return err
	}
	question := fmt.Sprintf("Forget the seeded filter %q of %s?\nDeliveries that only it explained will count as unmatched: copied to the dead letters and acknowledged.", filter, id)
	if err := confirm(question); err != nil {
		return err
	}
	_, err = o.ledger.Update(ctx, id, forget)
	return err
}

// Move files the record and the lease of the old URL under the session's
// configured one, after confirm agrees.
func (o *Operator) Move(ctx context.Context, name, oldURL string, confirm func(question string) error) (RecordView, error) {
	to, err := o.Identity(name)
	if err != nil {
		return RecordView{}, err
	}
	from, err := ledger.NewIdentity(oldURL, to.ClientID)
	if err != nil {
		return RecordView{}, cli.Usage(fmt.Errorf("--from: %w", err))
	}
	if from == to {
		return RecordView{}, cli.Usage(fmt.Errorf("session %q still has the url %s: put the new one in the config first, and give the old one as --from", name, to.Broker))
	}
	if other := o.configured()[from]; other != "" {
		return RecordView{}, fmt.Errorf("the record of %s belongs to session %q, which is still in the config", from, other)
	}
	record, err := o.ledger.Load(ctx, from)
	if moved, ok := errors.AsType[*ledger.MovedError](err); ok && moved.To == to {
		err = nil // done before, and Move changes nothing
	} else if errors.Is(err, ledger.ErrNoRecord) {
		err = fmt.Errorf("%w: `holdfast ledger show` lists those there are", err)
	} else if err == nil {
		err = confirm(fmt.Sprintf("Move the record of %s (live filters: %d) to %s?\nThis is right only if both addresses lead to the same broker.", from, len(record.Live()), to.Broker))
	}
	if err != nil {
		return RecordView{}, err
	}
	record, err = o.ledger.Move(ctx, from, to, func(ctx context.Context) (map[string]int64, map[string][]byte, error) {
		return lease.Transfer(ctx, o.store, from.Key(), to.Key())
	})
	if err != nil {
		return RecordView{}, err
	}
	return o.view(ctx, record)
}

// WaitLease returns once no process can be at work under a session's lease,
// and fails if one is. It calls waiting before a wait of up to the TTL.
func (o *Operator) WaitLease(ctx context.Context, name string, waiting func(lease.Info)) error {
	id, err := o.Identity(name)
	if err != nil {
		return err
	}
	info, err := lease.Inspect(ctx, o.store, id.Key())
	if err != nil {
		return err
	}
	if info.Token != 0 && !info.Released {
		waiting(info)
	}
	err = lease.WaitOut(ctx, o.store, id.Key())
	if _, held := errors.AsType[*lease.HeldError](err); held {
		return fmt.Errorf("%w: stop that node first", err)
	}
	return err
}
