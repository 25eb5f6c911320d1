package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"holdfast/internal/config"
)

// etcdCluster keeps a store under a prefix:
//
//	<prefix>/format        the format version, in decimal
//	<prefix>/entries/KEY   CRC-32C of KEY and the value, in 8 hex digits | space | value
//
// Every transaction compares the format key, so a wiped cluster is not an
// empty store. Reads are linearizable. etcd's own leases are not used.
type etcdCluster struct {
	prefix  string
	members *members
}

func newEtcd(settings config.Store) *etcdCluster {
	return &etcdCluster{prefix: strings.TrimRight(settings.Prefix, "/") + "/", members: newMembers(settings)}
}

func (e *etcdCluster) String() string {
	return fmt.Sprintf("%s in etcd at %s", e.prefix, strings.Join(e.members.settings.Endpoints, ","))
}

func (e *etcdCluster) close() { e.members.close() }

func (e *etcdCluster) formatKey() string          { return e.prefix + "format" }
func (e *etcdCluster) entryKey(key string) string { return e.prefix + "entries/" + key }

func seal(key string, value []byte) string {
	sum := crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, value)
	return fmt.Sprintf("%08x %s", sum, value)
}

func unseal(key string, sealed []byte) ([]byte, error) {
	_, value, _ := bytes.Cut(sealed, []byte(" "))
	if seal(key, value) != string(sealed) {
		return nil, damaged(fmt.Errorf("the checksum of %q does not match", key))
	}
	return value, nil
}

// transact runs then if the store is ours and all conditions hold, and otherwise
// runs orElse. It reports whether an earlier attempt may have been applied unseen.
func (e *etcdCluster) transact(ctx context.Context, conditions []clientv3.Cmp, then, orElse []clientv3.Op) (response *clientv3.TxnResponse, retried bool, err error) {
	conditions = append(conditions, clientv3.Compare(clientv3.Value(e.formatKey()), "=", strconv.Itoa(formatVersion)))
	orElse = append(orElse, clientv3.OpGet(e.formatKey()))
	attempts := 0
	err = e.members.call(ctx, func(ctx context.Context, kv clientv3.KV) (err error) {
		attempts++
		response, err = kv.Txn(ctx).If(conditions...).Then(then...).Else(orElse...).Commit()
		return err
	})
	if err != nil || response.Succeeded {
		return response, attempts > 1, err
	}
	format := response.Responses[len(orElse)-1].GetResponseRange().Kvs
	if len(format) == 0 {
		return nil, false, errAbsent
	}
	version, _ := strconv.Atoi(string(format[0].Value))
	if version > formatVersion {
		return nil, false, newer(version)
	}
	if string(format[0].Value) != strconv.Itoa(formatVersion) {
		return nil, false, damaged(errors.New("its format key holds no version"))
	}
	return response, attempts > 1, nil
}

func (e *etcdCluster) get(ctx context.Context, key string) (entry, error) {
	entries, err := e.read(ctx, clientv3.OpGet(e.entryKey(key)))
	return entries[key], err
}

func (e *etcdCluster) list(ctx context.Context, prefix string) (map[string]entry, error) {
	return e.read(ctx, clientv3.OpGet(e.entryKey(prefix), clientv3.WithPrefix()))
}

// version is the whole cluster's revision, which other users of it raise too.
func (e *etcdCluster) version(ctx context.Context) (string, error) {
	response, _, err := e.transact(ctx, nil, nil, nil)
	if err != nil {
		return "", err
	}
	return strconv.FormatInt(response.Header.Revision, 10), nil
}

func (e *etcdCluster) read(ctx context.Context, get clientv3.Op) (map[string]entry, error) {
	response, _, err := e.transact(ctx, nil, []clientv3.Op{get}, nil)
	if err != nil {
		return nil, err
	}
	entries := make(map[string]entry)
	for _, kv := range response.Responses[0].GetResponseRange().Kvs {
		key := strings.TrimPrefix(string(kv.Key), e.entryKey(""))
		value, err := unseal(key, kv.Value)
		if err != nil {
			return nil, err
		}
		entries[key] = entry{value, kv.ModRevision}
	}
	return entries, nil
}

func (e *etcdCluster) swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (int64, error) {
	var conditions []clientv3.Cmp
	for key, revision := range expect {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(e.entryKey(key)), "=", revision))
	}
	var changes, readBack []clientv3.Op
	for key, value := range write {
		if value == nil {
			changes = append(changes, clientv3.OpDelete(e.entryKey(key)))
		} else {
			changes = append(changes, clientv3.OpPut(e.entryKey(key), seal(key, value)))
		}
		readBack = append(readBack, clientv3.OpGet(e.entryKey(key)))
	}
	response, retried, err := e.transact(ctx, conditions, changes, readBack)
	switch {
	case err != nil:
		return 0, err
	case response.Succeeded:
		return response.Header.Revision, nil
	case retried:
		return e.landedAt(response, expect, write), nil
	}
	return 0, nil
}

// landedAt recognises a swap whose answer was lost with a member, and whose
// repeat then failed against its own writes. It returns their revision, or 0.
func (e *etcdCluster) landedAt(response *clientv3.TxnResponse, expect map[string]int64, write map[string][]byte) int64 {
	var revision int64
	matched := 0
	for _, result := range response.Responses[:len(write)] {
		for _, kv := range result.GetResponseRange().Kvs {
			key := strings.TrimPrefix(string(kv.Key), e.entryKey(""))
			ours := write[key] != nil && string(kv.Value) == seal(key, write[key]) && kv.ModRevision != expect[key]
			if !ours || revision != 0 && revision != kv.ModRevision {
				return 0
			}
			revision = kv.ModRevision
			matched++
		}
	}
	for _, value := range write {
		if value != nil {
			matched--
		}
	}
	if matched != 0 {
		return 0
	}
	return revision
}

func (e *etcdCluster) create(ctx context.Context) error {
	return e.members.call(ctx, func(ctx context.Context, kv clientv3.KV) error {
		_, err := kv.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(e.formatKey()), "=", 0)).
			Then(clientv3.OpPut(e.formatKey(), strconv.Itoa(formatVersion))).
			Commit()
		return err
	})
}
