// Package mosquittodb brings the state in a stopped Mosquitto's mosquitto.db into an empty data folder.
package mosquittodb

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"holdfast/durability"
	"holdfast/internal/cli"
	"holdfast/internal/cli/ledgerops"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
	"holdfast/internal/store"
)

// Import writes the retained values, sessions and bridge queues of a file to the config's
// log, and seeds the ledger. On an error the data folder is as it was.
func Import(ctx context.Context, cfg *config.Config, path string) (*Report, error) {
	return importAt(ctx, cfg, path, time.Now())
}

func importAt(ctx context.Context, cfg *config.Config, path string, now time.Time) (*Report, error) {
	if d := cfg.Durability; !d.Enabled || d.Persist != (config.Persist{Retained: config.PersistFile, Sessions: config.PersistFile, Queues: config.PersistFile}) {
		return nil, cli.Usage(errors.New("this config would not keep what is imported; set durability.enabled: true, and all of durability.persist to file"))
	}
	db, err := read(path)
	if err == nil {
		err = db.checkEnd(now.UnixMilli())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot import %s: %w", path, err)
	}
	im := &importer{ctx: ctx, cfg: cfg, db: db, nowUnixMs: now.UnixMilli(), report: newReport()}
	err = datadir.Fill(cfg.DataDir, cfg.Durability.DataDir, func() error {
		if err := im.writeLog(); err != nil {
			return err
		}
		return im.seedLedger()
	})
	if errors.Is(err, durability.ErrFull) {
		err = fmt.Errorf("%w; free some space, or raise durability.max_disk_bytes", err)
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was imported: %w", err)
	}
	return im.report, nil
}

// read looks at the header first, so that a large file of another kind is refused at once.
func read(path string) (*database, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("%w; only Mosquitto's user may read it, so use sudo or a copy", err)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	header, err := io.ReadAll(io.LimitReader(file, int64(headerBytes)))
	if err != nil {
		return nil, err
	}
	if _, err := checkHeader(header); err != nil {
		return nil, err
	}
	content := bytes.NewBuffer(header)
	if info, err := file.Stat(); err == nil {
		content.Grow(int(min(info.Size(), math.MaxInt32/2)) + bytes.MinRead)
	}
	if _, err := content.ReadFrom(file); err != nil {
		return nil, err
	}
	return parse(content.Bytes())
}

// checkEnd finds a file that is cut between two records. Retained values are listed
// last, so their messages are then left with no value and no deletion on their topic.
func (db *database) checkEnd(nowUnixMs int64) error {
	settled := map[string]bool{}
	for _, m := range db.retained {
		settled[m.Topic] = true
	}
	for _, m := range db.messages {
		settled[m.Topic] = settled[m.Topic] || m.Retain && (len(m.Payload) == 0 || m.Expired(nowUnixMs))
	}
	for _, m := range db.messages {
		if m.Retain && m.QoS < 2 && !m.used && !settled[m.Topic] {
			return fmt.Errorf("it seems cut short, as the retained message on %q is missing from the list at its end; use a whole copy, "+
				"or start and stop Mosquitto on this one to keep what is left", m.Topic)
		}
	}
	return nil
}

type importer struct {
	ctx       context.Context
	cfg       *config.Config
	db        *database
	nowUnixMs int64
	report    *Report

	log *durability.Log
}

func (im *importer) writeLog() (err error) {
	if im.log, err = durability.Open(im.cfg.Durability.LogOptions()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, im.log.Close()) }()
	if !im.db.stopped {
		im.report.note("Mosquitto saved this file while it was running, so it lacks whatever came later. " +
			"If Mosquitto still runs, stop it, empty the data folder and import again.")
	}
	for _, m := range im.db.messages {
		if m.ArrivedUnixMs = im.nowUnixMs; !m.used { // Mosquitto keeps no arrival time
			im.report.leaveOut(leftUnowned, 1)
		}
	}
	im.report.Released = im.db.releaseIncoming()
	locals, err := im.writeBridges()
	if err != nil {
		return err
	}
	if err := im.writeSessions(locals); err != nil {
		return err
	}
	return im.writeRetained()
}

// commit runs one step in a transaction of its own.
func (im *importer) commit(step func(*durability.Tx) error) error {
	tx := im.log.Begin()
	defer tx.Commit()
	return cmp.Or(step(tx), im.ctx.Err())
}

func (im *importer) writeRetained() error {
	for _, m := range im.db.retained {
		value := m.Message
		if value.Retain = true; value.Expired(im.nowUnixMs) {
			im.report.leaveOut(leftExpired, 1)
			continue
		}
		if err := im.commit(func(tx *durability.Tx) error { return tx.Append(&value, nil, true) }); err != nil {
			return err
		}
	}
	return im.commit(func(tx *durability.Tx) error {
		im.report.Retained = tx.RetainedCount()
		if limit := im.cfg.Broker.MaxRetainedBytes; limit > 0 && tx.RetainedBytes() > limit {
			im.report.note("The retained values take %s, so raise broker.max_retained_bytes, or new ones are refused.", cli.Bytes(tx.RetainedBytes()))
		}
		return nil
	})
}

// seedLedger attests that each upstream holds the filters of the routes, as Mosquitto's bridge left them.
func (im *importer) seedLedger() error {
	ledger := store.Open(store.OptionsFrom(im.cfg))
	defer ledger.Close()
	for _, s := range im.cfg.Sessions {
		if s.Mode == config.Ephemeral {
			continue
		}
		var filters []string
		for _, r := range im.cfg.RoutesFrom(s.Name) {
			filters = append(filters, r.Filter)
		}
		seeded, err := ledgerops.New(im.cfg, ledger).Seed(im.ctx, s.Name, filters)
		if err != nil {
			return fmt.Errorf("seed the ledger for session %s: %w", s.Name, err)
		}
		im.report.Seeded = append(im.report.Seeded, Seeded{Session: s.Name, Filters: seeded.Added})
	}
	return nil
}
